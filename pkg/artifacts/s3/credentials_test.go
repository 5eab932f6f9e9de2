package s3_test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meshwait/meshwait/pkg/artifacts/s3"
	"github.com/meshwait/meshwait/pkg/retry"
	"github.com/meshwait/meshwait/test/rig"
	"github.com/meshwait/meshwait/test/standin"
)

// issuer is a mock of STS, the container endpoint and instance metadata. Each key that it gives out has a new number.
type issuer struct{ issued atomic.Int32 }

func (i *issuer) next() string { return fmt.Sprint("KEY", i.issued.Add(1)) }

func (i *issuer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	expires := time.Now().Add(time.Hour).UTC().Format(time.RFC3339)
	switch action := r.FormValue("Action"); {
	case action != "":
		_, _ = fmt.Fprintf(w, `<%[1]sResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><%[1]sResult><Credentials><AccessKeyId>%s</AccessKeyId>
<SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken><Expiration>%s</Expiration></Credentials></%[1]sResult></%[1]sResponse>`, action, i.next(), expires)
	case strings.HasSuffix(r.URL.Path, "/token"), strings.HasSuffix(r.URL.Path, "/security-credentials/"):
		_, _ = fmt.Fprint(w, "role")
	default:
		_, _ = fmt.Fprintf(w, `{"Code":"Success","AccessKeyId":%q,"SecretAccessKey":"s","Token":"t","Expiration":%q}`, i.next(), expires)
	}
}

// isolate points every address that a credentials chain could dial at the mock.
func isolate(t *testing.T, mock string) {
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("HOME", t.TempDir())
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", mock)
	t.Setenv("AWS_ENDPOINT_URL_STS", mock)
}

func TestEachSourceIsRefreshedMidUpload_S9_S10(t *testing.T) {
	token := t.TempDir() + "/token"
	require.NoError(t, os.WriteFile(token, []byte("jwt"), 0o600))
	const role = "arn:aws:iam::123456789012:role/test"
	for _, source := range []string{"secret", "roleARN", "useSDKCreds", "web identity", "container", "instance"} {
		t.Run(source, func(t *testing.T) {
			var keys issuer
			mock, store := httptest.NewServer(&keys), rig.NewS3(false)
			defer mock.Close()
			defer store.Close()
			isolate(t, mock.URL)
			var credentials s3.Credentials
			switch source {
			case "secret":
				credentials.Static = func() (s3.Keys, error) { return s3.Keys{Access: keys.next(), Secret: "s"}, nil }
			case "roleARN":
				credentials.RoleARN = role
				t.Setenv("AWS_ACCESS_KEY_ID", "base")
				t.Setenv("AWS_SECRET_ACCESS_KEY", "base")
			case "web identity":
				t.Setenv("AWS_WEB_IDENTITY_TOKEN_FILE", token)
				t.Setenv("AWS_ROLE_ARN", role)
			case "useSDKCreds", "container":
				credentials.SDK = source == "useSDKCreds"
				t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", mock.URL+"/keys")
			}
			var refused atomic.Int32
			store.Inject(func(r *http.Request) standin.Fault {
				if r.URL.Query().Get("partNumber") == "2" && strings.Contains(r.Header.Get("Authorization"), "=KEY1/") {
					refused.Add(1)
					return standin.Reply(http.StatusBadRequest, "<Error><Code>ExpiredToken</Code></Error>")
				}
				return nil
			})
			bucket, err := s3.New(s3.Config{Endpoint: store.Address(), Bucket: rig.Bucket, Region: "us-east-1", Insecure: true, Credentials: credentials},
				s3.NewPool(2, 0), retry.Policy{Budget: 20 * time.Second})
			require.NoError(t, err)
			data := rig.Random(1, 6<<20)
			require.NoError(t, bucket.Put(t.Context(), "key", "", s3.Source{Data: bytes.NewReader(data), Size: int64(len(data))}))
			require.Positive(t, refused.Load())
			require.EqualValues(t, 2, keys.issued.Load())
			require.True(t, bytes.Equal(data, store.Get("key")))
		})
	}
}

func TestKMSContextIsEncodedOnce_X11(t *testing.T) {
	store := rig.NewS3(false)
	defer store.Close()
	var sent atomic.Pointer[string]
	store.Inject(func(r *http.Request) standin.Fault {
		sent.Store(new(r.Header.Get("X-Amz-Server-Side-Encryption-Context")))
		return nil
	})
	bucket, err := s3.New(s3.Config{
		Endpoint: store.Address(), Bucket: rig.Bucket, Region: "r", Insecure: true, Encryption: &s3.Encryption{KMSKeyID: "k", KMSContext: `{"a":"b"}`},
		Credentials: s3.Credentials{Static: func() (s3.Keys, error) { return s3.Keys{Access: "a", Secret: "s"}, nil }},
	}, s3.NewPool(1, 0), retry.Policy{})
	require.NoError(t, err)
	require.NoError(t, bucket.Put(t.Context(), "key", "", s3.Source{Data: strings.NewReader("x"), Size: 1}))
	require.Equal(t, base64.StdEncoding.EncodeToString([]byte(`{"a":"b"}`)), *sent.Load())
}

func TestBadConfiguration_S1_S3_S8(t *testing.T) {
	for message, cfg := range map[string]s3.Config{
		"want host[:port]":   {Endpoint: "https://store.invalid/path"},
		"no PEM certificate": {Endpoint: "store.invalid", CA: []byte("text")},
		"exclude each other": {Encryption: &s3.Encryption{Password: []byte("p"), KMSKeyID: "k"}},
		"needs TLS":          {Insecure: true, Encryption: &s3.Encryption{Password: []byte("p")}},
		"is not JSON":        {Encryption: &s3.Encryption{KMSKeyID: "k", KMSContext: "a=b"}},
	} {
		_, err := s3.New(cfg, s3.NewPool(1, 0), retry.Policy{})
		require.ErrorContains(t, err, message)
	}
}
