package retry

import (
	"crypto/tls"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
)

// Class says how an error is treated.
type Class int

// The classes.
const (
	// Rejected errors are not retried, unless Policy.Also matches them.
	Rejected Class = iota
	// Transient errors are retried for the whole budget.
	Transient
	// Brief errors are usually a mistake, but can pass within seconds.
	Brief
	// Permanent errors are never retried.
	Permanent
)

type marked struct {
	error
	class Class
}

func (m marked) Unwrap() error { return m.error }

// Mark gives err a class, over any that it had.
func Mark(err error, class Class) error {
	if err == nil {
		return nil
	}
	return marked{err, class}
}

type statusError interface {
	error
	StatusCode() int
}

// Classify judges network errors, errors with a StatusCode method, and marked errors.
func Classify(err error) Class {
	if m, ok := errors.AsType[marked](err); ok {
		return m.class
	}
	if status, ok := errors.AsType[statusError](err); ok {
		return ClassifyStatus(status.StatusCode())
	}
	if _, local := errors.AsType[*fs.PathError](err); local || badTLS(err) {
		return Rejected
	}
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
		return Brief
	}
	_, socket := errors.AsType[*net.OpError](err)
	request, inRequest := errors.AsType[*url.Error](err)
	if socket || (inRequest && request.Op != "parse") || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return Transient
	}
	return Rejected
}

// Network marks an error that came straight from an HTTP transport, many of which have no type to go by.
func Network(err error) error {
	return Mark(err, Classify(&url.Error{Err: err}))
}

// ClassifyStatus judges an HTTP error status.
func ClassifyStatus(status int) Class {
	switch {
	case status == http.StatusNotImplemented:
		return Rejected
	case status >= http.StatusInternalServerError, status == http.StatusTooManyRequests, status == http.StatusRequestTimeout:
		return Transient
	}
	return Rejected
}

func badTLS(err error) bool {
	_, certificate := errors.AsType[*tls.CertificateVerificationError](err)
	_, plainText := errors.AsType[tls.RecordHeaderError](err)
	op, ok := errors.AsType[*net.OpError](err)
	alert := ok && op.Op == "remote error" && op.Err.Error() != "tls: internal error"
	return certificate || plainText || alert || errors.Is(err, http.ErrSchemeMismatch)
}
