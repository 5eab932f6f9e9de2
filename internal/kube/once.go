package kube

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/rand"
)

// Once is a Transport for a user's manifests, under which a retried create makes one object and knows it for its own.
// It picks a generated name itself, and signs the create with a field manager that nobody else has.
type Once struct{ Transport }

// RoundTrip sends the request.
func (o Once) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Method != http.MethodPost || !isJSON(req) {
		return o.Transport.RoundTrip(req)
	}
	body, err := readBody(req)
	if err != nil {
		return nil, err
	}
	var object unstructured.Unstructured
	if object.UnmarshalJSON(body) != nil || object.GetName()+object.GetGenerateName() == "" {
		return o.Transport.RoundTrip(withBody(req.Context(), req, body))
	}
	generated := object.GetName() == ""
	for {
		if generated {
			const longestPrefix, suffix = 58, 5 // As the API server does it.
			prefix := object.GetGenerateName()
			object.SetName(prefix[:min(len(prefix), longestPrefix)] + rand.String(suffix))
			if body, err = object.MarshalJSON(); err != nil {
				return nil, err
			}
		}
		res, taken, err := o.create(withBody(req.Context(), req, body), object.GetName())
		if !taken || !generated {
			return res, err
		}
	}
}

// create reports taken if the name belongs to somebody else's object.
func (o Once) create(req *http.Request, name string) (res *http.Response, taken bool, err error) {
	query := req.URL.Query()
	manager := cmp.Or(query.Get("fieldManager"), "meshwait") + "-" + rand.String(10)
	query.Set("fieldManager", manager)
	req.URL.RawQuery = query.Encode()
	res, doubt, err := o.send(req)
	if err != nil || res.StatusCode != http.StatusConflict {
		return res, false, err
	}
	var status metav1.Status
	_ = peek(res, func(data []byte) error { return json.Unmarshal(data, &status) }) // Any other conflict is the caller's to report.
	if status.Reason != metav1.StatusReasonAlreadyExists {
		return res, false, nil
	}
	if !doubt {
		return res, true, nil
	}
	get := withBody(req.Context(), req, nil)
	get.Method, get.URL = http.MethodGet, req.URL.JoinPath(name)
	get.URL.RawQuery = ""
	found, err := o.Transport.RoundTrip(get)
	if err != nil {
		return nil, false, err
	}
	var existing metav1.PartialObjectMetadata
	if found.StatusCode != http.StatusOK || peek(found, func(data []byte) error { return json.Unmarshal(data, &existing) }) != nil {
		return nil, false, fmt.Errorf("the reply to creating %q was lost, and reading it back gave %s; allow get on it", name, found.Status)
	}
	if len(existing.ManagedFields) == 0 { // The server records none for an object with nothing but a name.
		return nil, false, fmt.Errorf("the reply to creating %q was lost, and nothing in the object says who made it", name)
	}
	if slices.ContainsFunc(existing.ManagedFields, func(f metav1.ManagedFieldsEntry) bool { return f.Manager == manager }) {
		return found, false, nil
	}
	return res, true, nil
}

// peek decodes a reply's body and leaves it readable.
func peek(res *http.Response, decode func([]byte) error) error {
	data, err := io.ReadAll(res.Body)
	_ = res.Body.Close()
	res.Body = io.NopCloser(bytes.NewReader(data))
	return cmp.Or(err, decode(data))
}
