package process

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meshwait/meshwait/test/rig"
	"github.com/meshwait/meshwait/test/standin"
)

var (
	chaosSteps = flag.Int("chaos.steps", 24, "how many steps TestChaos runs")
	chaosSeed  = flag.Uint64("chaos.seed", 1, "the seed of its first step")
)

// tally counts what the steps met, to show that the faults fired.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

func (t *tally) add(what string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts[what]++
}

// TestChaos runs steps with random sizes, faults and kills, and checks the promises after each. A subtest's name is its seed.
func TestChaos(t *testing.T) {
	t.Parallel()
	met := &tally{counts: map[string]int{}}
	t.Cleanup(func() { t.Log(met.counts) })
	for seed := *chaosSeed; seed < *chaosSeed+uint64(*chaosSteps); seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			c := chaos{rng: rand.New(rand.NewPCG(seed, 0)), seed: seed, met: met}
			c.plan(t)
			c.run()
			c.check()
		})
	}
}

type chaos struct {
	*pod
	rng  *rand.Rand
	seed uint64
	met  *tally

	files            map[string]string
	strategy, victim string
	code             int
}

func (c *chaos) pick(choices ...string) string { return choices[c.rng.IntN(len(choices))] }

func (c *chaos) plan(t *testing.T) {
	c.strategy = c.pick("tar", "none", "zip")
	c.victim = c.pick("", "", "", "", "main", "wait", "proxy", "terminate")
	flavour := c.pick(noMesh, standin.Istio, standin.Linkerd)
	if flavour == noMesh && c.victim == "proxy" {
		c.victim = ""
	}
	if c.rng.IntN(5) == 0 {
		c.code = 1 + c.rng.IntN(60)
	}
	c.pod = newPod(t, flavour, places[c.pick(placeNames...)]+`
inputs: {artifacts: [{name: in, path: $FS/in, s3: {key: in}}]}
outputs:
  parameters: [{name: p, valueFrom: {path: $FS/v/p}}]
  artifacts: [{name: out, path: $FS/v/out, archive: {`+c.strategy+`: {}}}]`, "MESHWAIT_STALL_TIMEOUT=1s", "MESHWAIT_RETRY_TIMEOUT=30s")
	c.files = map[string]string{}
	for i := range 1 + c.rng.IntN(6) {
		size := c.rng.IntN(1 << c.rng.IntN(21))
		if i == 0 && c.rng.IntN(8) == 0 {
			size = 16*mib + c.rng.IntN(20*mib)
		}
		c.files[fmt.Sprint("out/", i)] = string(rig.Random(c.seed*8+uint64(i), size))
	}
	if c.rng.IntN(2) == 0 {
		c.S3.Put("in", rig.TarGz(c.files))
	} else {
		for name, data := range c.files {
			c.S3.Put("in/"+strings.TrimPrefix(name, "out/"), []byte(data))
		}
	}
	c.afflict("s3", &c.S3.Server)
	c.afflict("api", &c.API.Server)
}

// afflict fails a random share of a server's requests, a bounded number of times, so that every outage is within the budget.
func (c *chaos) afflict(name string, server *rig.Server) {
	kinds := maps.Clone(faults)
	if name == "s3" || c.rng.IntN(20) == 0 { // The API's shortest timeout is ten seconds.
		kinds["stall"] = standin.Stall
	}
	names := slices.Sorted(maps.Keys(kinds))
	rng, share, left := rand.New(rand.NewPCG(c.rng.Uint64(), 0)), c.rng.Float64()/2, 6
	server.Inject(func(*http.Request) standin.Fault {
		if left == 0 || rng.Float64() >= share {
			return nil
		}
		left--
		kind := names[rng.IntN(len(names))]
		c.met.add(name + " " + kind)
		return kinds[kind]
	})
}

func (c *chaos) run() {
	// Init reaches the store directly, as in a classic mesh. The proxy's refusals come later.
	meshed := c.Template.ArchiveLocation.S3.S3Bucket
	direct := &c.Template.Inputs.Artifacts[0].S3.S3Bucket
	*direct = meshed
	direct.Endpoint = c.S3.Address()
	c.init()
	c.launch(fmt.Sprintf("mkdir -p v/out; cp in/* v/out; echo value > v/p; echo finished; touch finished; exit %d", c.code))
	time.Sleep(time.Duration(c.rng.IntN(200)) * time.Millisecond)
	if c.Proxy != nil {
		c.met.add("late proxy, refusing")
		c.Proxy.Drain = time.Duration(c.rng.IntN(300)) * time.Millisecond
	}
	c.proxy()
	if c.victim == "" {
		return
	}
	// Before that moment neither process has joined in, nor caught its signals.
	c.untilFile("../var/run/argo/ctr/main").untilFile("../var/run/argo/meshwait/v1/hold")
	if c.victim == "proxy" {
		c.untilFile("v/p") // One that dies unseen is waited for, as one that is late.
	}
	time.Sleep(time.Duration(c.rng.IntN(1<<c.rng.IntN(10))) * time.Millisecond)
	if c.wait.Running() {
		c.met.add("kill " + c.victim)
	}
	switch c.victim {
	case "main":
		c.main.Kill()
	case "wait":
		c.wait.Kill()
	case "proxy":
		c.Proxy.Exit()
	case "terminate":
		c.Terminate(c.rng.IntN(2) == 0)
	}
}

func (c *chaos) check() {
	t := c.t
	main, wait := c.main.Wait(), c.wait.Wait()
	require.NotContains(t, []int{main, wait}, rig.Hung, "hang")
	allowed := map[string][]int{"main": {137}, "terminate": {143}}[c.victim]
	require.Contains(t, append(allowed, c.code), main, "the command's exit code")
	if c.Proxy != nil {
		c.until("the proxy exits", func() bool { return c.Position("proxy "+standin.EventExit) >= 0 })
	}
	// The controller stops the proxy early only if main dies or the pod is terminated.
	reachable := c.victim != "wait" && (c.Proxy == nil || c.victim == "")
	if reachable || wait == 0 || c.victim == "wait" {
		require.True(t, c.API.Finalised(), "the task result is finalised")
	}
	if reachable {
		require.Zero(t, c.S3.OpenUploads(), "multipart uploads left behind")
	}
	if c.victim == "" {
		c.endsCleanly(c.code, 0)
	}
	finished := main == c.code
	if finished && wait == 0 {
		c.met.add("result whole")
		require.Equal(t, []string{"out", "main-logs"}, c.reported(), "false success")
		require.Equal(t, map[string]string{"p": "value"}, c.parameters())
		require.Equal(t, "finished\n", c.log())
	}
	if slices.Contains(c.reported(), "main-logs") {
		require.NotNil(t, c.object("main.log"), "reported but not stored")
	}
	// A command that was cut short may have left part of its output; that is then what must be stored.
	if slices.Contains(c.reported(), "out") && c.exists("finished") {
		require.True(t, maps.Equal(c.files, c.stored()), "wrong bytes")
	}
}

func (c *chaos) stored() map[string]string {
	switch c.strategy {
	case "tar":
		return c.untar("out.tgz")
	case "zip":
		files, err := rig.Unzip(c.object("out.zip"))
		require.NoError(c.t, err)
		return files
	}
	files := map[string]string{}
	for name := range c.files {
		if data := c.object(name); data != nil {
			files[name] = string(data)
		}
	}
	return files
}
