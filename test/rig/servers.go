package rig

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshwait/meshwait/test/standin"
)

// Bucket is the one bucket that S3 starts with.
const Bucket = "artifacts"

// Server is a loopback server that records its requests and can be made to fail them.
type Server struct {
	*httptest.Server
	mu       sync.Mutex
	choose   func(*http.Request) standin.Fault
	requests []string
}

func (s *Server) prepare(healthy http.Handler) {
	s.Server = httptest.NewUnstartedServer(standin.Inject(healthy, func(r *http.Request) standin.Fault {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.requests = append(s.requests, r.Method+" "+r.URL.RequestURI())
		if s.choose == nil {
			return nil
		}
		return s.choose(r)
	}))
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
}

// Inject sets the chooser of faults, which is called for one request at a time.
func (s *Server) Inject(choose func(*http.Request) standin.Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.choose = choose
}

// Count returns how many requests had this method and this text in their URI.
func (s *Server) Count(method, text string) (n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, request := range s.requests {
		if strings.HasPrefix(request, method) && strings.Contains(request, text) {
			n++
		}
	}
	return n
}

// Address is the server's host:port.
func (s *Server) Address() string { return s.Listener.Addr().String() }

// Close stops the server, stalled requests included.
func (s *Server) Close() {
	s.CloseClientConnections()
	s.Server.Close()
}

// S3 is gofakes3, in memory. It checks digests but not signatures.
type S3 struct {
	Server
	backend *s3mem.Backend
	handler http.Handler
}

// NewS3 starts a store, with TLS if secure.
func NewS3(secure bool) *S3 {
	s := &S3{backend: s3mem.New()}
	_ = s.backend.CreateBucket(Bucket)
	s.handler = gofakes3.New(s.backend).Server()
	if s.prepare(s.handler); secure {
		s.StartTLS()
	} else {
		s.Start()
	}
	return s
}

// Get returns an object, or nil if there is none.
func (s *S3) Get(key string) []byte {
	object, err := s.backend.GetObject(Bucket, key, nil)
	if err != nil {
		return nil
	}
	defer func() { _ = object.Contents.Close() }()
	data, _ := io.ReadAll(object.Contents)
	return data
}

// Put stores an object behind the faults' back.
func (s *S3) Put(key string, data []byte) {
	meta := map[string]string{"Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}
	if _, err := s.backend.PutObject(Bucket, key, meta, strings.NewReader(string(data)), int64(len(data)), nil); err != nil {
		panic(err)
	}
}

// OpenUploads counts the multipart uploads that were neither completed nor aborted.
func (s *S3) OpenUploads() int {
	reply := httptest.NewRecorder()
	s.handler.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/"+Bucket+"?uploads", nil))
	return strings.Count(reply.Body.String(), "<UploadId>")
}

// API is a stand-in for the API server that holds one task result and one workflow.
type API struct {
	Server
	event func(string)

	state    sync.Mutex
	result   []byte
	version  int
	workflow string
}

// NewAPI starts the stand-in, with a certificate that is also good for the proxy's address.
func NewAPI(proxyHost string, event func(string)) *API {
	a := &API{event: event}
	const base = "/apis/argoproj.io/v1alpha1/namespaces/default/"
	mux := http.NewServeMux()
	mux.HandleFunc("POST "+base+"workflowtaskresults", a.write)
	mux.HandleFunc("PATCH "+base+"workflowtaskresults/"+NodeID, a.write)
	mux.HandleFunc("GET "+base+"workflows/"+Workflow, func(w http.ResponseWriter, r *http.Request) {
		a.state.Lock()
		defer a.state.Unlock()
		if a.workflow == "" {
			Refuse(http.StatusForbidden, metav1.StatusReasonForbidden)(w, r, nil)
		}
		_, _ = io.WriteString(w, a.workflow)
	})
	a.prepare(mux)
	a.TLS = &tls.Config{Certificates: []tls.Certificate{selfSigned("127.0.0.1", proxyHost)}}
	a.StartTLS()
	return a
}

func selfSigned(hosts ...string) tls.Certificate {
	template := &x509.Certificate{NotAfter: time.Now().Add(24 * time.Hour)}
	for _, host := range hosts {
		template.IPAddresses = append(template.IPAddresses, net.ParseIP(host))
	}
	public, private, _ := ed25519.GenerateKey(nil)
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		panic(err)
	}
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}
}

// Refuse answers as the API server does.
func Refuse(code int, reason metav1.StatusReason) standin.Fault {
	return standin.Reply(code, fmt.Sprintf(`{"kind":"Status","apiVersion":"v1","status":"Failure","code":%d,"reason":%q,"message":%[2]q}`, code, reason),
		"Content-Type", "application/json")
}

func (a *API) write(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	var sent metav1.PartialObjectMetadata
	if err != nil || json.Unmarshal(body, &sent) != nil {
		Refuse(http.StatusBadRequest, metav1.StatusReasonBadRequest)(w, r, nil)
		return
	}
	a.state.Lock()
	defer a.state.Unlock()
	switch creating := r.Method == http.MethodPost; {
	case creating && a.result != nil:
		Refuse(http.StatusConflict, metav1.StatusReasonAlreadyExists)(w, r, nil)
		return
	case creating:
		a.result = []byte("{}")
		a.event(EventCreated)
	case a.result == nil:
		Refuse(http.StatusNotFound, metav1.StatusReasonNotFound)(w, r, nil)
		return
	case sent.ResourceVersion != "" && sent.ResourceVersion != strconv.Itoa(a.version):
		Refuse(http.StatusConflict, metav1.StatusReasonConflict)(w, r, nil)
		return
	}
	a.version++
	for _, patch := range [][]byte{body, fmt.Appendf(nil, `{"metadata":{"resourceVersion":"%d"}}`, a.version)} {
		a.result, _ = jsonpatch.MergePatch(a.result, patch)
	}
	if sent.Labels[CompletedLabel] == "true" {
		a.event(EventFinalised)
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(a.result)
}

// Result returns the task result, which is empty if there is none.
func (a *API) Result() (result wfv1.WorkflowTaskResult) {
	a.state.Lock()
	defer a.state.Unlock()
	_ = json.Unmarshal(a.result, &result)
	if result.Outputs == nil {
		result.Outputs = &wfv1.Outputs{}
	}
	return result
}

// Finalised reports whether the task result says that no more outputs will come.
func (a *API) Finalised() bool { return a.Result().Labels[CompletedLabel] == "true" }

// SetWorkflow makes the workflow readable, as this JSON.
func (a *API) SetWorkflow(workflow string) {
	a.state.Lock()
	defer a.state.Unlock()
	a.workflow = workflow
}
