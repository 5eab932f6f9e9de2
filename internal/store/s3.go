package store

import (
	"cmp"
	"encoding/json"
	"errors"
	"strings"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"

	"github.com/meshwait/meshwait/pkg/artifacts/s3"
)

// bucket shares one client, and so its connections and credentials, among the artifacts of a bucket.
func (s *Store) bucket(spec wfv1.S3Bucket) (*s3.Bucket, error) {
	id, err := json.Marshal(spec)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if bucket := s.buckets[string(id)]; bucket != nil {
		return bucket, nil
	}
	cfg, err := s.s3Config(spec)
	if err != nil {
		return nil, err
	}
	bucket, err := s3.New(cfg, s.pool, s.Policy)
	if err == nil {
		s.buckets[string(id)] = bucket
	}
	return bucket, err
}

func (s *Store) s3Config(spec wfv1.S3Bucket) (cfg s3.Config, err error) {
	cfg = s3.Config{
		Endpoint: spec.Endpoint, Bucket: spec.Bucket, Region: spec.Region, Insecure: spec.Insecure != nil && *spec.Insecure,
		Credentials: s3.Credentials{RoleARN: spec.RoleARN, SDK: spec.UseSDKCreds}, Stall: s.Process.Settings.StallTimeout,
	}
	if create := spec.CreateBucketIfNotPresent; create != nil {
		cfg.Create, cfg.ObjectLocking = true, create.ObjectLocking
	}
	if s.Trace {
		cfg.Trace = func(line string) { logrus.Info(line) }
	}
	if cfg.CA, err = s.secret(spec.CASecret); err != nil {
		return cfg, err
	}
	if e := spec.EncryptionOptions; e != nil && e.EnableEncryption {
		cfg.Encryption = &s3.Encryption{KMSKeyID: e.KmsKeyId, KMSContext: e.KmsEncryptionContext}
		// Untrimmed, or it would not derive the key that the stock executor does.
		if cfg.Encryption.Password, err = s.secret(e.ServerSideCustomerKeySecret); err != nil {
			return cfg, err
		}
	}
	keys, err := s.staticKeys(spec)
	if keys.Access != "" && keys.Secret != "" {
		// Read again on expiry, as the kubelet keeps a mounted secret up to date.
		cfg.Credentials.Static = func() (s3.Keys, error) { return s.staticKeys(spec) }
	}
	return cfg, err
}

func (s *Store) staticKeys(spec wfv1.S3Bucket) (s3.Keys, error) {
	if !named(spec.AccessKeySecret) {
		return s3.Keys{}, nil
	}
	if !named(spec.SecretKeySecret) {
		return s3.Keys{}, errors.New("the S3 location has an accessKeySecret but no secretKeySecret")
	}
	access, accessErr := s.secret(spec.AccessKeySecret)
	secret, secretErr := s.secret(spec.SecretKeySecret)
	token, tokenErr := s.secret(spec.SessionTokenSecret)
	trim := func(data []byte) string { return strings.TrimSpace(string(data)) }
	return s3.Keys{Access: trim(access), Secret: trim(secret), Token: trim(token)}, cmp.Or(accessErr, secretErr, tokenErr)
}

func named(selector *corev1.SecretKeySelector) bool { return selector != nil && selector.Name != "" }

// secret returns nil for a secret that is not named, or is empty.
func (s *Store) secret(selector *corev1.SecretKeySelector) ([]byte, error) {
	if !named(selector) {
		return nil, nil
	}
	data, err := s.FS.Secret(selector.Name, selector.Key)
	if len(data) == 0 {
		return nil, err
	}
	return data, err
}
