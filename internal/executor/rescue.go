package executor

import (
	"context"
	"time"

	"github.com/sirupsen/logrus"
)

const (
	// rescueAfter is well inside the five seconds that Istio drains for.
	rescueAfter = 1500 * time.Millisecond
	// The log is saved every logsEvery from logsAhead before a deadline, for at most logsFor: the kubelet acts some seconds late.
	logsAhead, logsEvery, logsFor = 4 * time.Second, time.Second, time.Minute
)

// rescueOn waits for the commands to end. If they outlive a SIGTERM, it saves meanwhile what can be had without them,
// since the proxy and this container may be gone before they are.
func (s *saver) rescueOn(terminated context.Context) {
	calm, cancel := context.WithCancel(s.mains.ended)
	defer cancel()
	defer context.AfterFunc(terminated, cancel)()
	s.saveLogsAheadOfDeadline(calm)
	<-calm.Done()
	if s.mains.outlast(rescueAfter) {
		logrus.Info("the pod is ending and its command is not, so saving what there is")
		if err := s.save(s.mains.ended, true); err != nil {
			logrus.Debugf("early save: %v", err)
		}
	}
	<-s.mains.ended.Done()
}

// saveLogsAheadOfDeadline is for Linkerd above all, which stops carrying new connections the moment that the deadline signals it.
func (s *saver) saveLogsAheadOfDeadline(ctx context.Context) {
	deadline := s.deadline()
	if deadline.IsZero() || !s.sidecars.HasClassicMesh() {
		return
	}
	for pause := time.Until(deadline) - logsAhead; time.Since(deadline) < logsFor; pause = logsEvery {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		if err := s.saveLogs(ctx); err != nil {
			logrus.Debugf("early save: %v", err)
		}
	}
}

// deadline is the earliest that the workflow or the template sets, or zero.
func (p *pod) deadline() time.Time {
	deadline := p.argo.Deadline
	limit, _ := time.ParseDuration(p.spec.Timeout)
	limits := []time.Duration{limit}
	if seconds := p.spec.ActiveDeadlineSeconds; seconds != nil {
		limits = append(limits, time.Duration(seconds.IntValue())*time.Second)
	}
	for _, limit := range limits {
		if end := p.plan.PodStarted.Add(limit); limit > 0 && !p.plan.PodStarted.IsZero() && (deadline.IsZero() || end.Before(deadline)) {
			deadline = end
		}
	}
	return deadline
}
