package s3

import (
	"encoding/json"
	"errors"
	"runtime"
	"sync"

	"github.com/minio/minio-go/v7/pkg/encrypt"
	"github.com/minio/minio-go/v7/pkg/sse"
)

// Encryption selects SSE-C if Password is set, else SSE-KMS if KMSKeyID is, else SSE-S3.
type Encryption struct {
	Password []byte
	KMSKeyID string
	// KMSContext is JSON.
	KMSContext string
}

func (e *Encryption) validate(insecure bool) error {
	switch {
	case e == nil:
	case e.Password != nil && e.KMSKeyID != "":
		return errors.New("serverSideCustomerKeySecret and kmsKeyId exclude each other")
	case e.Password != nil && insecure:
		return errors.New("serverSideCustomerKeySecret needs TLS, so insecure must be off")
	case e.KMSKeyID != "" && e.KMSContext != "" && !json.Valid([]byte(e.KMSContext)):
		return errors.New("kmsEncryptionContext is not JSON")
	}
	return nil
}

// deriving keeps to one key derivation at a time, as each takes 64 MiB.
var deriving sync.Mutex

func (e *Encryption) forObject(bucket, key string) (encrypt.ServerSide, error) {
	switch {
	case e == nil:
		return nil, nil
	case e.Password != nil:
		deriving.Lock()
		defer deriving.Unlock()
		defer runtime.GC()
		return encrypt.DefaultPBKDF(e.Password, []byte(bucket+key)), nil
	case e.KMSKeyID != "" && e.KMSContext != "":
		return encrypt.NewSSEKMS(e.KMSKeyID, json.RawMessage(e.KMSContext))
	case e.KMSKeyID != "":
		return encrypt.NewSSEKMS(e.KMSKeyID, nil)
	}
	return encrypt.NewSSE(), nil
}

func (e *Encryption) bucketDefault() *sse.Configuration {
	if e.KMSKeyID != "" {
		return sse.NewConfigurationSSEKMS(e.KMSKeyID)
	}
	return sse.NewConfigurationSSES3()
}

// customerKey keeps only SSE-C, the one kind whose headers go on every request.
func customerKey(s encrypt.ServerSide) encrypt.ServerSide {
	if s != nil && s.Type() == encrypt.SSEC {
		return s
	}
	return nil
}
