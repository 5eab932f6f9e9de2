package s3

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/meshwait/meshwait/pkg/retry"
)

const credentialsTimeout = 30 * time.Second

// Keys are an access key, its secret, and an optional session token.
type Keys struct {
	Access, Secret, Token string
}

// Credentials says where keys come from. The first field that is set decides.
// With none, they come from web identity, the container's endpoint, or instance metadata.
type Credentials struct {
	// Static is called again when the store says that the keys have expired.
	Static func() (Keys, error)
	// RoleARN is assumed with the AWS SDK's default chain.
	RoleARN string
	// SDK selects the AWS SDK's default chain.
	SDK bool
}

func (c Credentials) provider(region string) *credentials.Credentials {
	p := &provider{}
	switch {
	case c.Static != nil:
		p.fetch = func(context.Context) (credentials.Value, error) {
			keys, err := c.Static()
			return credentials.Value{AccessKeyID: keys.Access, SecretAccessKey: keys.Secret, SessionToken: keys.Token}, err
		}
	case c.RoleARN != "" || c.SDK:
		p.fetch = func(ctx context.Context) (credentials.Value, error) { return fromSDK(ctx, region, c.RoleARN) }
	default:
		p.fetch = func(context.Context) (credentials.Value, error) { return fromPlatform() }
	}
	return credentials.New(p)
}

// fromPlatform adds to minio-go's chain the variables by which the AWS SDKs move or turn off its endpoints.
func fromPlatform() (credentials.Value, error) {
	iam := &credentials.IAM{Client: &http.Client{Timeout: credentialsTimeout}}
	switch {
	case os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE") != "":
		iam.Endpoint = os.Getenv("AWS_ENDPOINT_URL_STS")
	case os.Getenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")+os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI") != "":
	case strings.EqualFold(os.Getenv("AWS_EC2_METADATA_DISABLED"), "true"):
		return credentials.Value{}, errors.New("the location names no keys, role or useSDKCreds, and instance metadata is disabled")
	default:
		iam.Endpoint = os.Getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT")
	}
	return iam.Retrieve()
}

// fromSDK builds the chain anew each time, so that no cache hands back the keys that were just refused.
func fromSDK(ctx context.Context, region, role string) (credentials.Value, error) {
	cfg, err := config.LoadDefaultConfig(ctx, config.WithRegion(region),
		config.WithRetryer(func() aws.Retryer { return aws.NopRetryer{} }))
	if err != nil {
		return credentials.Value{}, err
	}
	source := cfg.Credentials
	if role != "" {
		source = stscreds.NewAssumeRoleProvider(sts.NewFromConfig(cfg), role)
	}
	keys, err := source.Retrieve(ctx)
	value := credentials.Value{AccessKeyID: keys.AccessKeyID, SecretAccessKey: keys.SecretAccessKey, SessionToken: keys.SessionToken}
	if keys.CanExpire {
		value.Expiration = keys.Expires
	}
	return value, err
}

// provider is locked by the Credentials that owns it.
type provider struct {
	fetch   func(context.Context) (credentials.Value, error)
	worked  bool
	renewAt time.Time
}

func (p *provider) Retrieve() (credentials.Value, error) {
	ctx, cancel := context.WithTimeout(context.Background(), credentialsTimeout)
	defer cancel()
	value, err := p.fetch(ctx)
	if err != nil {
		return value, retry.Mark(fmt.Errorf("get S3 credentials: %w", err), p.classify(err))
	}
	p.worked, p.renewAt = true, time.Time{}
	if !value.Expiration.IsZero() {
		p.renewAt = time.Now().Add(time.Until(value.Expiration) * 4 / 5)
	}
	value.SignerType = credentials.SignatureV4
	return value, nil
}

type sdkStatusError interface {
	error
	HTTPStatusCode() int
}

// classify gives a source that never worked only seconds: most often none was configured.
func (p *provider) classify(err error) retry.Class {
	if res, ok := errors.AsType[sdkStatusError](err); ok && res.HTTPStatusCode() != 0 {
		return retry.ClassifyStatus(res.HTTPStatusCode())
	}
	if p.worked {
		return retry.Transient
	}
	if retry.Classify(err) == retry.Transient {
		return retry.Brief
	}
	return retry.Rejected
}

func (p *provider) RetrieveWithCredContext(*credentials.CredContext) (credentials.Value, error) {
	return p.Retrieve()
}

func (p *provider) IsExpired() bool { return !p.renewAt.IsZero() && time.Now().After(p.renewAt) }
