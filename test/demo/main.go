// Command demo runs the real binaries through one meshed step on loopback, and prints what happened.
package main

import (
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/meshwait/meshwait/test/rig"
	"github.com/meshwait/meshwait/test/standin"
)

const (
	size     = 60 << 20
	late     = 2 * time.Second
	burst    = 4
	template = `
container: {}
outputs:
  artifacts: [{name: model, path: $FS/model.bin}]`
)

func main() {
	log.SetFlags(0)
	if err := run(); err != nil {
		log.Fatal("demo failed: ", err)
	}
}

func run() error {
	dir, err := os.MkdirTemp("", "meshwait-demo")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if err := rig.Build(dir); err != nil {
		return err
	}
	pod, err := rig.NewPod(dir, dir, standin.Istio, template)
	if err != nil {
		return err
	}
	defer pod.Close()
	data := rig.Random(1, size)
	if err := pod.WriteFile("fs/source", data); err != nil {
		return err
	}
	fmt.Println("One step with the real binaries, an embedded S3 server, and stand-ins for the API server and an Istio proxy.")
	var refused atomic.Int32
	pod.Proxy.Fault = func(r *http.Request) standin.Fault {
		part := r.URL.Query().Get("partNumber")
		switch {
		case part == "3" && refused.Add(1) <= burst:
			pod.Note("proxy answers 503 to part 3")
			return standin.Unavailable
		case part != "":
			pod.Note("part " + part + " goes through")
		}
		return nil
	}
	if err := step(pod); err != nil {
		return fmt.Errorf("%w\n%s", err, pod.Describe())
	}
	if err := printTimeline(pod); err != nil {
		return err
	}
	key := pod.API.Result().Outputs.Artifacts[0].S3.Key
	files, err := rig.Untar(pod.S3.Get(key))
	switch {
	case err != nil || files["model.bin"] != string(data):
		return errors.Join(errors.New("the artifact differs from what the command wrote"), err)
	case refused.Load() <= burst || pod.Position("proxy quit") < pod.Position(rig.EventFinalised):
		return errors.New("the 503s did not fire, or the proxy was not stopped last")
	}
	fmt.Printf("Read %s back: all %d MiB are equal.\n", key, size>>20)
	return nil
}

func step(pod *rig.Pod) error {
	if _, err := pod.Init(); err != nil {
		return err
	}
	wait, main := pod.StartWait(), pod.Shell("main", "touch started; cp source model.bin")
	pod.Control(main)
	pod.Note("wait and main are up; the proxy is not, so the command is held at the gate")
	time.Sleep(late)
	if err := pod.StartProxy(); err != nil {
		return err
	}
	if wait.Wait() != 0 || main.Wait() != 0 {
		return errors.New("a container failed")
	}
	<-pod.Proxy.Done()
	return nil
}

func printTimeline(pod *rig.Pod) error {
	events := pod.Timeline()
	for file, what := range map[string]string{
		pod.FS("started"): "command starts", pod.Dir + "/var/run/argo/ctr/main/exitcode": "command ends; main holds, so the controller leaves the proxy alone",
	} {
		info, err := os.Stat(file)
		if err != nil {
			return err
		}
		events = append(events, rig.Event{At: info.ModTime(), What: what})
	}
	slices.SortStableFunc(events, func(a, b rig.Event) int { return a.At.Compare(b.At) })
	for _, e := range events {
		fmt.Printf("%7.3fs  %s\n", e.At.Sub(events[0].At).Seconds(), e.What)
	}
	return nil
}
