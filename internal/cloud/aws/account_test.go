package aws

import (
	"context"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cloud/aws/internal/conv"
	"github.com/spotd-project/spotd/internal/cloud/cloudtest"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/expect"
)

func TestConnect(t *testing.T) {
	server := httptest.NewServer(ec2sim.New(ec2sim.Options{}))
	defer server.Close()
	setUp := func(t *testing.T, changes map[string]string) {
		none := filepath.Join(t.TempDir(), "none")
		for key, value := range map[string]string{
			"AWS_ENDPOINT_URL": server.URL, "AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": none, "AWS_SHARED_CREDENTIALS_FILE": none,
			"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy", "AWS_REGION": "eu-west-2",
			"AWS_DEFAULT_REGION": "", "AWS_PROFILE": "", "AWS_SESSION_TOKEN": "", "AWS_WEB_IDENTITY_TOKEN_FILE": "",
			"AWS_CONTAINER_CREDENTIALS_FULL_URI": "", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI": "",
		} {
			t.Setenv(key, value)
		}
		for key, value := range changes {
			t.Setenv(key, value)
		}
	}
	t.Run("uses the SDK's chain", func(t *testing.T) {
		setUp(t, nil)
		c := expect.Must(Connect(t.Context(), Options{}))
		expect.Equal(t, "region", c.DefaultRegion(), "eu-west-2")
		expect.Equal(t, "account", expect.Must(c.ID(t.Context())), ec2sim.AccountID)
		expect.Equal(t, "overridden region", expect.Must(Connect(t.Context(), Options{Region: "us-west-2"})).DefaultRegion(), "us-west-2")
	})
	t.Run("the sandbox ignores it", func(t *testing.T) {
		setUp(t, map[string]string{"AWS_PROFILE": "missing"})
		sim := ec2sim.New(ec2sim.Options{})
		c := expect.Must(Connect(t.Context(), Options{Sandbox: sim.Client()}))
		expect.Must(c.ID(t.Context()))
		expect.Equal(t, "region", sim.Calls()[0].Region, "us-east-1")
	})
	for advice, changes := range map[string]map[string]string{
		"--region":          {"AWS_REGION": ""},
		"AWS_ACCESS_KEY_ID": {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""},
		"AWS_PROFILE":       {"AWS_PROFILE": "missing"},
	} {
		t.Run("advises "+advice, func(t *testing.T) {
			setUp(t, changes)
			_, err := Connect(t.Context(), Options{})
			if err == nil || !strings.Contains(err.Error(), advice) || strings.Contains(err.Error(), "\n") {
				t.Errorf("got %q, want one line with %s", err, advice)
			}
		})
	}
}

func TestRequireAccountChecksEachKeyOnce(t *testing.T) {
	simulate(t, ec2sim.Instant, func(t *testing.T, r *testRegion) {
		key := "first"
		r.account.identity.source = aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: key, SecretAccessKey: "dummy"}, nil
		})
		r.account.Require(ec2sim.AccountID)
		call := func() error { return r.DeleteTemplate(t.Context(), "lt-0fffffffffffffff0") }
		expect.Equal(t, "calls with a new key", r.actions(func() { _ = call() }), []string{"DeleteLaunchTemplate", "GetCallerIdentity"})
		expect.Equal(t, "calls with a known key", r.actions(func() { _ = call() }), []string{"DeleteLaunchTemplate"})

		key = "second"
		r.Answer("GetCallerIdentity", "<GetCallerIdentityResponse><GetCallerIdentityResult><Account>999999999999</Account></GetCallerIdentityResult></GetCallerIdentityResponse>")
		expect.Equal(t, "calls with another account's key", r.actions(func() {
			expect.Equal(t, "ambiguous", cloudtest.Failure(t, call(), cloud.Credentials).Ambiguous, false)
		}), nil)

		key = "third"
		r.Link.Restore()
		r.Sim.AddFault(ec2sim.Fault{Action: "GetCallerIdentity", Status: 500})
		expect.Equal(t, "calls while STS is down", conv.Distinct(r.actions(func() { _ = cloudtest.Failure(t, call(), cloud.Unavailable) })), []string{"GetCallerIdentity"})
		r.Sim.ClearFaults()
		_ = cloudtest.Failure(t, call(), cloud.NotFound)
	})
}
