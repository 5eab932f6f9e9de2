package mesh

import (
	"fmt"
	"net/http"
	"strings"
)

// ReplyError is an HTTP error that did not come from the server that was asked, so most likely from a proxy.
type ReplyError struct {
	Status int
	Body   string
	// Linkerd is the text of the l5d-proxy-error header.
	Linkerd string
}

// NewReplyError keeps what matters of a reply.
func NewReplyError(res *http.Response, body []byte) *ReplyError {
	text := strings.TrimSpace(string(body[:min(len(body), 400)]))
	return &ReplyError{Status: res.StatusCode, Body: text, Linkerd: res.Header.Get("l5d-proxy-error")}
}

func (e *ReplyError) Error() string {
	text := Answer{e.Status, e.Body}.String()
	if e.Linkerd != "" {
		text += fmt.Sprintf(" (l5d-proxy-error: %q)", e.Linkerd)
	}
	return text
}

// StatusCode lets a retry policy judge the error.
func (e *ReplyError) StatusCode() int { return e.Status }
