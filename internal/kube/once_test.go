package kube

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshwait/meshwait/test/rig"
	"github.com/meshwait/meshwait/test/standin"
)

// objects is a stand-in API server for one kind, which records field managers as the real one does.
type objects struct {
	mu       sync.Mutex
	byName   map[string]metav1.PartialObjectMetadata
	faults   []standin.Fault
	requests int
}

func (o *objects) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	o.mu.Lock()
	defer o.mu.Unlock()
	object := o.byName[path.Base(r.URL.Path)]
	if r.Method == http.MethodPost {
		_ = json.NewDecoder(r.Body).Decode(&object)
		if _, exists := o.byName[object.Name]; exists {
			rig.Refuse(http.StatusConflict, metav1.StatusReasonAlreadyExists)(w, r, nil)
			return
		}
		object.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: r.URL.Query().Get("fieldManager")}}
		o.byName[object.Name] = object
	}
	_ = json.NewEncoder(w).Encode(object)
}

func (o *objects) send(t *testing.T, method, contentType, body string) (int, string, error) {
	server := httptest.NewServer(standin.Inject(o, func(*http.Request) (fault standin.Fault) {
		o.mu.Lock()
		defer o.mu.Unlock()
		if o.requests++; o.requests <= len(o.faults) {
			fault = o.faults[o.requests-1]
		}
		return fault
	}))
	defer server.Close()
	req, err := http.NewRequestWithContext(t.Context(), method, server.URL+"/api/v1/things", strings.NewReader(body))
	require.NoError(t, err)
	req.Header.Set("Content-Type", contentType)
	res, err := Once{Transport{Next: server.Client().Transport}}.RoundTrip(req)
	if err != nil {
		return 0, "", err
	}
	defer func() { _ = res.Body.Close() }()
	reply, err := io.ReadAll(res.Body)
	return res.StatusCode, string(reply), err
}

func TestRetriedCreateMakesOneObject(t *testing.T) {
	for _, metadata := range []string{`{"generateName":"job-"}`, `{"name":"job-fixed"}`} {
		o := &objects{byName: map[string]metav1.PartialObjectMetadata{}, faults: []standin.Fault{standin.Reset, standin.LoseReply, standin.Truncate}}
		status, reply, err := o.send(t, http.MethodPost, "application/json", `{"kind":"Thing","metadata":`+metadata+`}`)
		require.NoError(t, err)
		require.Equal(t, http.StatusOK, status)
		require.Regexp(t, `"name":"job-\w{5}"`, reply)
		require.Len(t, o.byName, 1)
		require.Equal(t, 5, o.requests, "three faults, the conflict, and the look")
	}
}

func TestRetriedCreateDoesNotClaimAnothersObject(t *testing.T) {
	theirs := metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{ManagedFields: []metav1.ManagedFieldsEntry{{Manager: "kubectl-create"}}}}
	o := &objects{byName: map[string]metav1.PartialObjectMetadata{"lock": theirs}, faults: []standin.Fault{standin.LoseReply}}
	status, _, err := o.send(t, http.MethodPost, "application/json", `{"kind":"Thing","metadata":{"name":"lock"}}`)
	require.NoError(t, err)
	require.Equal(t, http.StatusConflict, status)
}

func TestJSONPatchIsNeverAppliedTwice(t *testing.T) {
	o := &objects{faults: []standin.Fault{standin.Reply(http.StatusTooManyRequests, ""), standin.LoseReply}}
	_, _, err := o.send(t, http.MethodPatch, "application/json-patch+json", `[]`)
	require.ErrorContains(t, err, "may have been applied")
	require.Equal(t, 2, o.requests)
}

func TestQuotaIsRetriedAndForbiddenIsNot_W7(t *testing.T) {
	o := &objects{faults: []standin.Fault{standin.Reply(http.StatusForbidden, `{"message":"exceeded quota: x"}`), standin.Reply(http.StatusForbidden, `{"message":"no"}`)}}
	status, _, err := o.send(t, http.MethodGet, "", "")
	require.NoError(t, err)
	require.Equal(t, [2]int{http.StatusForbidden, 2}, [2]int{status, o.requests})
}
