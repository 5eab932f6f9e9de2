// Package s3 moves objects in parallel parts and ranges, and retries each on its own.
package s3

import (
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/meshwait/meshwait/pkg/retry"
)

// ErrNotFound reports that the store itself said that there is no such key.
var ErrNotFound = errors.New("no such key")

// Config locates a bucket and says how to talk to it.
type Config struct {
	// Endpoint is host[:port].
	Endpoint, Bucket, Region string
	// Insecure means plain HTTP.
	Insecure bool
	// CA, in PEM, replaces the system's roots.
	CA          []byte
	Credentials Credentials
	Encryption  *Encryption
	// Create makes the bucket before the first upload.
	Create, ObjectLocking bool
	// Stall is how long a connection may move no byte; a minute if zero.
	Stall time.Duration
	// Trace, if set, hears of each request. It is given no header, as those hold secrets.
	Trace func(line string)
	// Moved, if set, is told of bytes as they are stored or fetched.
	Moved func(n int64)
}

// Bucket is a client for one bucket. It is safe for concurrent use.
type Bucket struct {
	cfg       Config
	core      *minio.Core
	creds     *credentials.Credentials
	transport *http.Transport
	pool      *Pool
	policy    retry.Policy

	createMu sync.Mutex
	created  bool
}

// New makes a client without touching the network.
func New(cfg Config, pool *Pool, policy retry.Policy) (*Bucket, error) {
	if err := cfg.Encryption.validate(cfg.Insecure); err != nil {
		return nil, err
	}
	transport, err := newTransport(cfg, pool.Slots())
	if err != nil {
		return nil, err
	}
	if cfg.Moved == nil {
		cfg.Moved = func(int64) {}
	}
	b := &Bucket{cfg: cfg, creds: cfg.Credentials.provider(cfg.Region), transport: transport, pool: pool, policy: policy}
	b.core, err = minio.NewCore(cfg.Endpoint, &minio.Options{
		Creds: b.creds, Secure: !cfg.Insecure, Region: cfg.Region,
		Transport: replyFilter{transport, cfg}, MaxRetries: 1,
	})
	if err != nil {
		return nil, fmt.Errorf("S3 endpoint %q (want host[:port]): %w", cfg.Endpoint, err)
	}
	return b, nil
}

// Close drops idle connections.
func (b *Bucket) Close() { b.transport.CloseIdleConnections() }

// Slots is how many small transfers are worth starting at once.
func (b *Bucket) Slots() int { return b.pool.Slots() }

// singlePut is true for Google's endpoint, which minio-go does not trust with multipart uploads either.
func (b *Bucket) singlePut() bool { return s3utils.IsGoogleEndpoint(*b.core.EndpointURL()) }

func (b *Bucket) quote(key string) string { return strconv.Quote("s3://" + b.cfg.Bucket + "/" + key) }

// call retries one request, which moves size bytes. It holds its place in the pool only while it is on the wire.
func (b *Bucket) call(ctx context.Context, verb, key string, size int64, try func() error) error {
	weight := b.pool.weight(size)
	relocated := false
	return b.policy.Do(ctx, verb+" "+b.quote(key), func() error {
		if err := b.pool.requests.Acquire(ctx, weight); err != nil {
			return context.Cause(ctx)
		}
		defer b.pool.requests.Release(weight)
		err := try()
		if res, ok := errors.AsType[minio.ErrorResponse](err); ok && res.Region != "" && b.cfg.Region == "" && !relocated &&
			slices.Contains(regionCodes, res.Code) {
			relocated = true // minio-go has just learnt the bucket's region.
			err = try()
		}
		return b.classify(err)
	})
}

var (
	regionCodes    = []string{"AuthorizationHeaderMalformed", "InvalidRegion", "AccessDenied"}
	expiredCodes   = []string{"ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired", "InvalidTokenId"}
	transientCodes = []string{
		"RequestError", "RequestTimeout", "Throttling", "ThrottlingException", "RequestLimitExceeded", "RequestThrottled",
		"InternalError", "SlowDown", "ServiceUnavailable", "IncompleteBody", "OperationAborted",
	}
)

func (b *Bucket) classify(err error) error {
	if _, cut := errors.AsType[*xml.SyntaxError](err); cut {
		return retry.Mark(err, retry.Transient)
	}
	res, ok := errors.AsType[minio.ErrorResponse](err)
	if !ok {
		return err
	}
	err = fmt.Errorf("%s: %w", res.Code, err)
	switch {
	case slices.Contains(expiredCodes, res.Code):
		b.creds.Expire()
		return retry.Mark(err, retry.Transient)
	case slices.Contains(transientCodes, res.Code):
		return retry.Mark(err, retry.Transient)
	case res.Code == "BadDigest": // Damage on the way, or a file that changed.
		return retry.Mark(err, retry.Brief)
	}
	return retry.Mark(err, retry.ClassifyStatus(res.StatusCode))
}

func hasCode(err error, codes ...string) bool {
	res, ok := errors.AsType[minio.ErrorResponse](err)
	return ok && slices.Contains(codes, res.Code)
}

func (b *Bucket) ensureBucket(ctx context.Context) error {
	b.createMu.Lock()
	defer b.createMu.Unlock()
	if !b.cfg.Create || b.created {
		return nil
	}
	made := false
	err := b.call(ctx, "create bucket", "", 0, func() error {
		err := b.core.MakeBucket(ctx, b.cfg.Bucket, minio.MakeBucketOptions{Region: b.cfg.Region, ObjectLocking: b.cfg.ObjectLocking})
		if hasCode(err, "BucketAlreadyExists", "BucketAlreadyOwnedByYou") {
			return nil // Even after a lost reply it may be an older bucket, whose encryption is not ours to set.
		}
		made = err == nil
		return err
	})
	if err == nil && made && b.cfg.Encryption != nil {
		err = b.call(ctx, "set encryption of", "", 0, func() error {
			return b.core.SetBucketEncryption(ctx, b.cfg.Bucket, b.cfg.Encryption.bucketDefault())
		})
	}
	b.created = err == nil
	return err
}
