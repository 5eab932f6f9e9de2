package artifacts_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meshwait/meshwait/pkg/artifacts"
	"github.com/meshwait/meshwait/pkg/artifacts/archive"
	"github.com/meshwait/meshwait/pkg/artifacts/s3"
	"github.com/meshwait/meshwait/pkg/retry"
	"github.com/meshwait/meshwait/test/rig"
	"github.com/meshwait/meshwait/test/standin"
)

const (
	mib = 1 << 20
	// part is the part size of the smallest pool.
	part = 5 * mib
)

type fixture struct {
	*rig.S3
	t      *testing.T
	bucket *s3.Bucket
	dir    string
}

func setUp(t *testing.T, adjust ...func(*s3.Config)) *fixture {
	t.Parallel()
	f := &fixture{S3: rig.NewS3(false), t: t, dir: t.TempDir()}
	t.Cleanup(f.Close)
	cfg := s3.Config{Endpoint: f.Address(), Bucket: rig.Bucket, Region: "us-east-1", Insecure: true,
		Credentials: s3.Credentials{Static: func() (s3.Keys, error) { return s3.Keys{Access: "a", Secret: "s"}, nil }}}
	for _, change := range adjust {
		change(&cfg)
	}
	var err error
	f.bucket, err = s3.New(cfg, s3.NewPool(2, 0), retry.Policy{Budget: time.Minute})
	require.NoError(t, err)
	return f
}

// once applies a fault to the first request whose method and query match, and fails the test if there is none.
func (f *fixture) once(method, query string, fault standin.Fault) {
	fired := false
	f.Inject(func(r *http.Request) standin.Fault {
		if fired || r.Method != method || !strings.Contains(r.URL.RawQuery+r.Header.Get("Range"), query) {
			return nil
		}
		fired = true
		return fault
	})
	f.t.Cleanup(func() {
		f.Inject(nil)
		require.True(f.t, fired, "the fault never fired")
	})
}

func (f *fixture) saveFile(ctx context.Context, data []byte) error {
	require.NoError(f.t, os.WriteFile(f.dir+"/source", data, 0o644))
	file, err := os.Open(f.dir + "/source")
	require.NoError(f.t, err)
	defer func() { _ = file.Close() }()
	return artifacts.Save(ctx, f.bucket, "key", "f", archive.Content{File: file})
}

func (f *fixture) saveStream(data []byte, bound int64, end error) error {
	return artifacts.Save(f.t.Context(), f.bucket, "key", "f", archive.Content{Bound: bound, Pack: func(w io.Writer) error {
		_, err := w.Write(data)
		return errors.Join(err, end)
	}})
}

func (f *fixture) load(key string) ([]byte, error) {
	if err := artifacts.Load(f.t.Context(), f.bucket, key, artifacts.Target{Path: f.dir + "/loaded"}); err != nil {
		require.NoFileExists(f.t, f.dir+"/loaded")
		require.NoDirExists(f.t, f.dir+"/loaded")
		return nil, err
	}
	return os.ReadFile(f.dir + "/loaded")
}

func (f *fixture) loads(want []byte) {
	f.t.Helper()
	got, err := f.load("key")
	require.NoError(f.t, err)
	require.True(f.t, bytes.Equal(want, got), "got %d bytes that differ from the %d stored", len(got), len(want))
}

func (f *fixture) nothingStored() {
	require.Nil(f.t, f.Get("key"))
	require.Zero(f.t, f.OpenUploads())
}

func s3Error(status int, code string) standin.Fault {
	return standin.Reply(status, "<Error><Code>"+code+"</Code></Error>")
}

func TestSizesRoundTrip(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for _, size := range []int{0, 1, 256 << 10, 256<<10 + 1, part, part + 1, 2 * part, rng.IntN(3 * part)} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			f, data := setUp(t), rig.Random(uint64(size), size)
			require.NoError(t, f.saveFile(t.Context(), data))
			f.loads(data)
			f.Put("key", []byte("old"))
			require.NoError(t, f.saveStream(data, int64(size), nil))
			f.loads(data)
			f.Put("key", rig.TarGz(map[string]string{"f": string(data)}))
			f.loads(data)
		})
	}
}

func TestPartsTooLargeForMemoryAreSpooled(t *testing.T) {
	f, data := setUp(t), rig.Random(1, 12*mib)
	require.NoError(t, f.saveStream(data, 100<<30, nil))
	require.Equal(t, 2, f.Count("PUT", "partNumber"), "100 GiB needs parts of 11 MiB")
	f.loads(data)
}

func TestOnlyTheFailedPartIsSentAgain(t *testing.T) {
	for name, fault := range map[string]standin.Fault{
		"503": standin.Unavailable, "reset": standin.Reset, "RequestTimeout": s3Error(400, "RequestTimeout"), "SlowDown": s3Error(503, "SlowDown"),
	} {
		t.Run(name, func(t *testing.T) {
			f, data := setUp(t), rig.Random(1, 2*part+1)
			f.once("PUT", "partNumber=2", fault)
			require.NoError(t, f.saveStream(data, 3*part, nil))
			require.Equal(t, [2]int{4, 2}, [2]int{f.Count("PUT", "partNumber"), f.Count("PUT", "partNumber=2")})
			f.loads(data)
		})
	}
}

func TestStallIsRetried(t *testing.T) {
	f := setUp(t, func(cfg *s3.Config) { cfg.Stall = 500 * time.Millisecond })
	f.once("PUT", "", standin.Stall)
	require.NoError(t, f.saveFile(t.Context(), []byte("x")))
	f.loads([]byte("x"))
}

func TestDamageOnTheWayIsCaught(t *testing.T) {
	f := setUp(t)
	f.once("PUT", "", func(w http.ResponseWriter, r *http.Request, healthy http.Handler) {
		r.Body = io.NopCloser(strings.NewReader("evil"))
		healthy.ServeHTTP(w, r)
	})
	require.NoError(t, f.saveFile(t.Context(), []byte("good")))
	f.loads([]byte("good"))
}

func TestLostReplyToComplete(t *testing.T) {
	data := rig.Random(1, part+1)
	t.Run("it had worked", func(t *testing.T) {
		f := setUp(t)
		f.once("POST", "uploadId", standin.LoseReply)
		require.NoError(t, f.saveFile(t.Context(), data))
		f.loads(data)
	})
	t.Run("it had not, and an older object is there", func(t *testing.T) {
		f := setUp(t)
		require.NoError(t, f.saveFile(t.Context(), rig.Random(2, part+1)))
		f.once("POST", "uploadId", func(w http.ResponseWriter, r *http.Request, healthy http.Handler) {
			r.Method = http.MethodDelete
			standin.LoseReply(w, r, healthy)
		})
		require.ErrorContains(t, f.saveFile(t.Context(), data), "NoSuchUpload")
	})
	t.Run("an error inside a 200", func(t *testing.T) {
		f := setUp(t)
		f.once("POST", "uploadId", s3Error(http.StatusOK, "InternalError"))
		require.NoError(t, f.saveFile(t.Context(), data))
		f.loads(data)
	})
}

func TestFailedUploadLeavesNothing(t *testing.T) {
	data := rig.Random(1, 3*part)
	t.Run("denied", func(t *testing.T) {
		f := setUp(t)
		f.once("PUT", "partNumber=2", s3Error(http.StatusForbidden, "AccessDenied"))
		require.ErrorContains(t, f.saveStream(data, 3*part, nil), "AccessDenied")
		f.nothingStored()
	})
	t.Run("cancelled", func(t *testing.T) {
		f := setUp(t)
		ctx, cancel := context.WithCancel(t.Context())
		f.once("PUT", "partNumber=2", func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
			cancel()
			standin.Stall(w, r, nil)
		})
		require.ErrorIs(t, f.saveFile(ctx, data), context.Canceled)
		f.nothingStored()
	})
	for _, size := range []int{1, len(data)} {
		t.Run(fmt.Sprint("source fails after ", size), func(t *testing.T) {
			f := setUp(t)
			require.ErrorIs(t, f.saveStream(data[:size], 3*part, io.ErrClosedPipe), io.ErrClosedPipe)
			f.nothingStored()
		})
	}
	t.Run("source changes", func(t *testing.T) {
		f := setUp(t)
		f.once("PUT", "partNumber=3", func(w http.ResponseWriter, r *http.Request, healthy http.Handler) {
			_ = os.Truncate(f.dir+"/source", 4*part)
			healthy.ServeHTTP(w, r)
		})
		require.ErrorIs(t, f.saveFile(t.Context(), data), archive.ErrChanged)
		f.nothingStored()
	})
}

func TestObjectReplacedMidDownloadIsFetchedAfresh(t *testing.T) {
	for name, pack := range map[string]func([]byte) []byte{
		"file": func(data []byte) []byte { return data },
		"tar":  func(data []byte) []byte { return rig.TarGz(map[string]string{"f": string(data)}) },
	} {
		t.Run(name, func(t *testing.T) {
			f, data := setUp(t), rig.Random(2, mib)
			f.Put("key", pack(rig.Random(1, mib)))
			f.once("GET", "bytes=262144", func(w http.ResponseWriter, r *http.Request, healthy http.Handler) {
				f.Put("key", pack(data))
				healthy.ServeHTTP(w, r)
			})
			f.loads(data)
		})
	}
}

func TestCutDownloadResumes(t *testing.T) {
	f, data := setUp(t), rig.Random(1, 1000)
	f.Put("key", data)
	var ranges []string
	f.Inject(func(r *http.Request) standin.Fault {
		if ranges = append(ranges, r.Header.Get("Range")); len(ranges) == 1 {
			return standin.Truncate
		}
		return nil
	})
	f.loads(data)
	f.Inject(nil)
	require.Equal(t, []string{"bytes=0-262143", "bytes=500-262143"}, ranges)
}

func TestStoreThatIgnoresRanges(t *testing.T) {
	f, data := setUp(t), rig.Random(1, 2*mib)
	f.Put("key", data)
	cut := true
	f.Inject(func(r *http.Request) standin.Fault {
		if r.Header.Del("Range"); cut {
			cut = false
			return standin.Truncate
		}
		return nil
	})
	f.loads(data)
}

func TestOnlyTheStoreCanSayNotFound(t *testing.T) {
	for name, fault := range map[string]standin.Fault{
		"no route":            standin.Reply(http.StatusNotFound, "", "l5d-proxy-error", "no route"),
		"404 Not Found":       standin.Reply(http.StatusNotFound, ""),
		"RBAC: access denied": standin.Reply(http.StatusForbidden, "RBAC: access denied"),
		"AccessDenied":        s3Error(http.StatusForbidden, "AccessDenied"),
	} {
		t.Run(name, func(t *testing.T) {
			f := setUp(t)
			f.once("GET", "", fault)
			_, err := f.load("key")
			require.ErrorContains(t, err, name)
			require.NotErrorIs(t, err, artifacts.ErrNotFound)
			_, err = f.load("key")
			require.ErrorIs(t, err, artifacts.ErrNotFound)
		})
	}
}

func TestKeysCannotLeaveTheDestination(t *testing.T) {
	f := setUp(t)
	f.Put("key/../../../escaped", []byte("x"))
	_, err := f.load("key")
	require.ErrorContains(t, err, "outside the destination")
	require.NoFileExists(t, filepath.Join(f.dir, "../escaped"))
}

func TestListAndDelete_S16(t *testing.T) {
	f := setUp(t)
	for i := range 1005 {
		f.Put(fmt.Sprintf("dir/%04d", i), nil)
	}
	f.Put("dir2/f", nil)
	f.Put("dir", []byte("x"))
	f.once("GET", "continuation-token", standin.Truncate)
	keys, err := artifacts.List(t.Context(), f.bucket, "dir")
	require.NoError(t, err)
	require.Len(t, keys, 1005)
	require.IsIncreasing(t, keys)

	require.NoError(t, artifacts.Delete(t.Context(), f.bucket, "dir/"))
	keys, err = artifacts.List(t.Context(), f.bucket, "dir")
	require.NoError(t, err, "the object of that name is still there")
	require.Empty(t, keys)
	require.NoError(t, artifacts.Delete(t.Context(), f.bucket, "dir"))
	_, err = artifacts.List(t.Context(), f.bucket, "dir")
	require.ErrorIs(t, err, artifacts.ErrNotFound)
	require.ErrorContains(t, artifacts.Delete(t.Context(), f.bucket, "/"), "whole bucket")
	require.NotNil(t, f.Get("dir2/f"))
}
