// Package aws implements package cloud's interfaces with the AWS SDK. It turns
// intents into calls and replies into observations, and decides nothing.
//
// Calls wait for a token bucket set just under EC2's own.
// What is unset or empty is never sent. Zero is.
package aws

import (
	"cmp"
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go/logging"
	"github.com/aws/smithy-go/middleware"

	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cloud/aws/internal/conv"
	"github.com/spotd-project/spotd/internal/cloud/aws/internal/ec2xml"
)

const (
	credentialsTimeout = 5 * time.Second
	idleConnections    = 128
)

// Options say how to reach AWS.
type Options struct {
	// Region overrides the SDK's chain.
	Region string
	// Sandbox is the client of a simulator in this process. If it is set, the
	// SDK's chain of environment, files and instance metadata is never touched.
	Sandbox *http.Client
	// RateFactor is the account's rate limits over the documented ones. 0 means 1.
	RateFactor float64
	// OnCall is told of every attempt. It is called concurrently.
	OnCall func(Call)
	// Middleware lets a test come between this package and the SDK.
	Middleware []Middleware
}

// Middleware adds a step to each call of the SDK.
type Middleware = func(*middleware.Stack) error

// A Call is one attempt at an AWS action.
type Call struct {
	Region, Action string
	// Duration leaves out the wait for the token bucket.
	Duration  time.Duration
	Throttled bool
	// Code is the error's code; empty on success.
	Code string
}

// An Account is one AWS account.
type Account struct {
	config   aws.Config
	opts     Options
	identity *accountProvider

	mu      sync.Mutex
	regions map[string]*Region
}

// A Region is one region of the account. Its parts share one api, and so its token buckets.
type Region struct {
	*api
	*catalog
	*prices
	*groupReader
	*targetGroups
	*reader
	*creator
	*writer
	*metricReader
}

func (a *Account) newRegion(name string) *Region {
	sdk := &api{region: name, limiter: limiter{factor: cmp.Or(a.opts.RateFactor, 1)}}
	sdk.config = a.intercepted(name, &sdk.limiter)
	sdk.ec2Client = (*bareEC2)(ec2.NewFromConfig(sdk.config, ec2xml.Install))
	sdk.elb = elb.NewFromConfig(sdk.config)
	sdk.getParameters = ssm.NewFromConfig(sdk.config).GetParameters

	r := &Region{api: sdk, catalog: &catalog{api: sdk}, prices: newPrices(sdk), groupReader: &groupReader{api: sdk}, targetGroups: &targetGroups{api: sdk}}
	r.reader = &reader{api: sdk, catalog: r.catalog, prices: r.prices, groups: r.groupReader, targets: r.targetGroups}
	r.creator = &creator{sdk, r.groupReader}
	r.writer = &writer{sdk, r.groupReader}
	r.metricReader = newMetricReader(sdk.config)
	return r
}

// Connect finds the region and credentials. It makes no call to EC2.
func Connect(ctx context.Context, opts Options) (*Account, error) {
	cfg, err := loadConfig(ctx, opts)
	if err != nil {
		return nil, err
	}
	cfg.Retryer = func() aws.Retryer { return aws.NopRetryer{} } // the interceptor retries
	cfg.Logger = logging.Nop{}                                   // it would write past slog, of nothing that errors do not say
	cfg.APIOptions = append(cfg.APIOptions, opts.Middleware...)
	a := &Account{config: cfg, opts: opts}
	a.identity = &accountProvider{source: cfg.Credentials, sts: sts.NewFromConfig(a.intercepted(cfg.Region, &limiter{factor: 1}))}
	a.config.Credentials = a.identity
	return a, nil
}

func loadConfig(ctx context.Context, opts Options) (aws.Config, error) {
	if opts.Sandbox != nil {
		return aws.Config{
			Region:       cmp.Or(opts.Region, "us-east-1"),
			Credentials:  credentials.NewStaticCredentialsProvider("sandbox", "sandbox", ""),
			HTTPClient:   opts.Sandbox,
			BaseEndpoint: new("http://sandbox.invalid"),
		}, nil
	}
	client := awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
		t.MaxIdleConns, t.MaxIdleConnsPerHost = 0, idleConnections
	})
	cfg, err := config.LoadDefaultConfig(ctx, config.WithRegion(opts.Region), config.WithHTTPClient(client))
	if err != nil {
		return cfg, &cloud.Error{Class: cloud.Credentials, Message: "cannot load the AWS configuration; check AWS_PROFILE and ~/.aws/config: " + firstLine(err.Error())}
	}
	if cfg.Region == "" {
		return cfg, cloud.Refusef("no AWS region is set: pass --region or set AWS_REGION, or try spotd without AWS with --sandbox")
	}
	ctx, cancel := context.WithTimeout(ctx, credentialsTimeout)
	defer cancel()
	if _, err := cfg.Credentials.Retrieve(ctx); err != nil {
		return cfg, noCredentials(err)
	}
	return cfg, nil
}

// intercepted returns a configuration whose calls pass through an interceptor.
func (a *Account) intercepted(region string, limits *limiter) aws.Config {
	cfg := a.config.Copy()
	cfg.Region = region
	i := &interceptor{region: region, onCall: a.opts.OnCall, limiter: limits}
	cfg.APIOptions = append([]func(*middleware.Stack) error{i.install}, cfg.APIOptions...)
	return cfg
}

func (a *Account) DefaultRegion() string { return a.config.Region }

func (a *Account) Region(name string) cloud.Region { return a.Client(name) }

// Client is Region with the methods that package cloud cannot name, such as Lookup.
func (a *Account) Client(name string) *Region {
	name = cmp.Or(name, a.DefaultRegion())
	a.mu.Lock()
	defer a.mu.Unlock()
	return conv.GetOrCreate(&a.regions, name, func() *Region { return a.newRegion(name) })
}
