// Package retry is the one backoff policy for calls to the API server and to artifact stores.
package retry

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/cenkalti/backoff/v4"
)

const (
	// DefaultBudget applies where Policy.Budget is zero.
	DefaultBudget = 5 * time.Minute
	briefBudget   = 10 * time.Second
	firstDelay    = 100 * time.Millisecond
	longestDelay  = 4 * time.Second
)

// Policy retries with jittered exponential backoff. The zero value is usable.
type Policy struct {
	// Budget is how long an operation may go on failing without progress.
	Budget time.Duration
	// Also makes errors whose text it matches transient.
	Also *regexp.Regexp
	// Hopeless, if set, is asked after each transient failure, and ends the retries by giving a reason.
	Hopeless func(cause error) error
	// Notify, if set, hears of each retry.
	Notify func(operation string, cause error, delay time.Duration)
}

// Do calls try until it succeeds, fails for good, or uses up the budget.
// The error names the operation and its last cause, and an enclosing Do does not retry it.
func (p Policy) Do(ctx context.Context, operation string, try func() error) error {
	// The budget is counted here: backoff would count a long transfer's own time against it.
	delays := backoff.NewExponentialBackOff(backoff.WithInitialInterval(firstDelay), backoff.WithMultiplier(2),
		backoff.WithMaxInterval(longestDelay), backoff.WithMaxElapsedTime(0))
	var since time.Time
	for attempt := 1; ; attempt++ {
		err := try()
		if err == nil {
			return nil
		}
		if _, ok := errors.AsType[progressed](err); ok || since.IsZero() {
			since = time.Now()
			delays.Reset()
		}
		budget := p.budget(err)
		if budget == 0 || ctx.Err() != nil {
			return Mark(fmt.Errorf("%s: %w", operation, err), Permanent)
		}
		left := budget - time.Since(since)
		if left <= 0 {
			return Mark(fmt.Errorf("%s: no progress in %s (%d tries): %w", operation, budget, attempt, err), Permanent)
		}
		if p.Hopeless != nil {
			if reason := p.Hopeless(err); reason != nil {
				return Mark(fmt.Errorf("%s: %w: %w", operation, reason, err), Permanent)
			}
		}
		delay := min(delays.NextBackOff(), left)
		if p.Notify != nil {
			p.Notify(operation, err, delay)
		}
		select {
		case <-ctx.Done():
			return Mark(fmt.Errorf("%s: %w; last error: %w", operation, context.Cause(ctx), err), Permanent)
		case <-time.After(delay):
		}
	}
}

func (p Policy) budget(err error) time.Duration {
	budget := p.Budget
	if budget == 0 {
		budget = DefaultBudget
	}
	switch Classify(err) {
	case Transient:
		return budget
	case Brief:
		return min(budget, briefBudget)
	case Rejected:
		if p.Also != nil && p.Also.MatchString(err.Error()) {
			return budget
		}
	case Permanent:
	}
	return 0
}

type progressed struct{ error }

func (p progressed) Unwrap() error { return p.error }

// Progressed marks a failure that came after some progress, which renews the budget.
func Progressed(err error) error { return progressed{err} }
