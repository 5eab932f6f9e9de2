package process

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/stretchr/testify/require"

	"github.com/meshwait/meshwait/test/rig"
	"github.com/meshwait/meshwait/test/standin"
)

// idle keeps a shell running without keeping it from its traps.
const idle = "touch up; while :; do sleep 0.05; done"

func TestExitCodes_E4_F4(t *testing.T) {
	codes := map[string]int{"true": 0, "exit 3": 3, "exit 64": 64, "kill -9 $$": 137}
	each(t, []string{"true", "exit 3", "exit 64", "kill -9 $$"}, func(t *testing.T, script string) {
		p := newPod(t, standin.Istio, plain).start("echo before; "+script).endsCleanly(codes[script], 0)
		require.Equal(t, strconv.Itoa(codes[script]), p.read(p.runFile("ctr/main/exitcode")))
		require.Equal(t, "before\n", p.log())
		require.Empty(t, p.Termination())
	})
}

func TestCommandNotFound_E2_E5(t *testing.T) {
	t.Parallel()
	p := newPod(t, standin.Istio, plain).init().proxy()
	p.wait, p.main = p.StartWait(), p.Wrap("main", "no-such-command")
	p.Control(p.main)
	require.Contains(t, p.endsCleanly(64, 0).Termination(), "executable file not found")
}

func TestScriptAndFileModes_I3_F1_F2_E2(t *testing.T) {
	t.Parallel()
	p := newPod(t, noMesh, `script: {source: "umask"}`).init()
	p.wait, p.main = p.StartWait(), p.Wrap("main", "sh", p.Dir+"/argo/staging/script")
	require.Equal(t, "0000\n", p.endsCleanly(0, 0).log())
	for path, mode := range map[string]os.FileMode{
		p.runFile("argoexec"): 0o555, p.runFile("template"): 0o444, p.runFile("ctr/main"): 0o777,
		p.runFile("ctr/main/exitcode"): 0o644, p.runFile("ctr/main/combined"): 0o666, p.Dir + "/argo/staging/script": 0o755,
	} {
		info, err := os.Stat(path)
		require.NoError(t, err)
		require.Equal(t, mode, info.Mode().Perm(), path)
	}
}

func TestSignalsReachTheCommand_E7_E8_E17(t *testing.T) {
	t.Parallel()
	p := newPod(t, noMesh, plain).start("trap 'echo usr1' USR1; trap 'echo hup' HUP; trap 'exit 7' TERM; " + idle).untilFile("up")
	p.main.Signal(syscall.SIGUSR1)
	p.untilPrinted(p.main, "usr1")
	require.NoError(t, p.WriteFile("var/run/argo/ctr/main/signal", []byte("1")))
	p.untilPrinted(p.main, "hup")
	require.Zero(t, p.Start("exec", nil, p.runFile("argoexec"), "kill", "15", strconv.Itoa(p.main.PID())).Wait())
	p.endsCleanly(7, 0)
	for _, args := range [][]string{{"kill"}, {"kill", "TERM", "x"}, {"kill", "0", "0"}, {"kill", "0", "-1"}, {"emissary"}, {}} {
		require.Equal(t, 64, p.Start("exec", nil, p.runFile("argoexec"), args...).Wait(), args)
	}
}

func TestBackgroundWriterIsEndedBeforeTheSave_E9(t *testing.T) {
	t.Parallel()
	p := newPod(t, noMesh, withOut).start(`setsid sh -c 'echo $$ > pid; for i in $(seq 6000); do echo more >> out; sleep 0.01; done' &
until [ -s out ]; do sleep 0.01; done`).endsCleanly(0, 0)
	p.holds([]byte(p.read(p.FS("out"))))
	require.NoDirExists(t, "/proc/"+strings.TrimSpace(p.read(p.FS("pid"))))
}

func TestOffloadedTemplateAndArguments_V1_E3(t *testing.T) {
	t.Parallel()
	p := newPod(t, noMesh, plain)
	template, err := json.Marshal(p.Template)
	require.NoError(t, err)
	long := strings.Repeat("x", 200_000)
	require.NoError(t, p.WriteFile("argo/config/ARGO_TEMPLATE", template))
	require.NoError(t, p.WriteFile("argo/config/args", []byte(`["short","`+long+`"]`)))
	require.Zero(t, p.Executor("init", []string{"ARGO_TEMPLATE=offloaded"}, "init").Wait())
	p.Env = append(p.Env, "ARGO_CONTAINER_ARGS_FILE="+p.Dir+"/argo/config/args")
	p.wait, p.main = p.StartWait(), p.Wrap("main", "echo", "first")
	require.Equal(t, "first short @"+p.Dir+"/tmp/argo_arg_2.txt\n", p.endsCleanly(0, 0).log())
	require.Equal(t, long, p.read(p.Dir+"/tmp/argo_arg_2.txt"))
}

func TestTerminal_E6(t *testing.T) {
	t.Parallel()
	outer, tty, err := pty.Open()
	require.NoError(t, err)
	defer func() { _, _ = outer.Close(), tty.Close() }()
	require.NoError(t, pty.Setsize(outer, &pty.Winsize{Rows: 24, Cols: 99}))
	go func() { _, _ = io.Copy(io.Discard, outer) }()
	p := newPod(t, noMesh, plain).init()
	p.wait = p.StartWait()
	p.main = p.StartWith("main", nil, func(cmd *exec.Cmd) { cmd.Stdin = tty }, p.runFile("argoexec"), "emissary", "--", "sh", "-c",
		`stty size; touch up; read line; until [ "$(stty size)" = "30 120" ]; do sleep 0.05; done; test -t 1 && echo "got $line" >&2`)
	p.untilFile("up")
	require.NoError(t, pty.Setsize(outer, &pty.Winsize{Rows: 30, Cols: 120}))
	p.main.Signal(syscall.SIGWINCH)
	_, err = outer.WriteString("typed\n")
	require.NoError(t, err)
	require.Regexp(t, `(?s)^24 99\r\n.*got typed\r\n$`, p.endsCleanly(0, 0).log())
}

func TestDebugPause_E11(t *testing.T) {
	t.Parallel()
	p := newPod(t, noMesh, withOut)
	p.Env = append(p.Env, "ARGO_DEBUG_PAUSE_BEFORE=true", "ARGO_DEBUG_PAUSE_AFTER=true")
	p.start("echo first > out").untilPrinted(p.main, "ctr/main/before")
	require.False(t, p.exists("out"))
	require.NoError(t, p.WriteFile("var/run/argo/ctr/main/before", nil))
	p.untilPrinted(p.main, "ctr/main/after").write("out", []byte("edited"))
	require.NoError(t, p.WriteFile("var/run/argo/ctr/main/after", nil))
	require.Empty(t, p.endsCleanly(0, 0).holds([]byte("edited")).log(), "the stored log holds nothing of ours")
}

const set = `
containerSet:
  containers: [{name: main}, {name: b, dependencies: [main]}, {name: c}]
outputs: {artifacts: [{name: out, path: $FS/out}]}`

func TestContainerSet_E10_E14_W19(t *testing.T) {
	t.Parallel()
	p := newPod(t, standin.Istio, set).init().proxy()
	p.wait, p.main = p.StartWait(), p.Shell("main", "sleep 0.3; echo a > out")
	b, c := p.Shell("b", "cat out"), p.Shell("c", "until [ -e go ]; do sleep 0.05; done")
	p.Control(p.main, b, c)
	require.Equal(t, [2]int{0, 0}, [2]int{p.main.Wait(), b.Wait()}, "members that are not last leave at once")
	require.NoError(t, os.Remove(p.FS("out")), "main's file system went with it")
	p.write("go", nil).endsCleanly(0, 0).holds([]byte("a\n"))
	require.Zero(t, c.Wait())
	p.inOrder(proxyQuit, "c exited")
	require.Equal(t, []string{"out", "main-logs", "b-logs", "c-logs"}, p.reported())
	require.Equal(t, "a\n", string(p.object("b.log")))
}

func TestContainerSetFailsFast(t *testing.T) {
	t.Parallel()
	p := newPod(t, standin.Istio, set).init().proxy()
	p.wait, p.main = p.StartWait(), p.Shell("main", "echo a > out; until [ -e up ]; do sleep 0.05; done; exit 5")
	b, c := p.Shell("b", "true"), p.Shell("c", idle)
	p.Control(p.main, b, c)
	p.endsCleanly(5, 0).holds([]byte("a\n"))
	require.Equal(t, [2]int{64, 143}, [2]int{b.Wait(), c.Wait()})
	require.Contains(t, b.Output(), `dependency \"main\" exited with non-zero code: 5`)
}

func TestContainerSetRetries_E13_X8(t *testing.T) {
	runs := map[string]string{"0": "x\n", "2": "x\nx\nx\n", `"1"`: "x\nx\n"}
	each(t, []string{"0", "2", `"1"`}, func(t *testing.T, retries string) {
		p := newPod(t, noMesh, "containerSet: {containers: [{name: main}], retryStrategy: {duration: 10ms, retries: "+retries+"}}")
		require.Equal(t, runs[retries], p.start("echo x; exit 4").endsCleanly(4, 0).log())
	})
}

func TestTerminatedCommandIsNotRetried_X8(t *testing.T) {
	t.Parallel()
	p := newPod(t, noMesh, "containerSet: {containers: [{name: main}], retryStrategy: {retries: 5}}").start("echo x; " + idle).untilFile("up")
	p.Terminate(false)
	require.Equal(t, 1, strings.Count(p.endsCleanly(143, 0).log(), "x\n"))
}

func TestSidecarEndsWithMainAndBeforeTheProxy_E16(t *testing.T) {
	t.Parallel()
	p := newPod(t, standin.Istio, "container: {}\nsidecars: [{name: polite}, {name: stubborn}]")
	p.Env = append(p.Env, "ARGO_TERMINATION_GRACE_PERIOD_SECONDS=1")
	p.init().launch("true")
	polite, stubborn := p.Shell("polite", "trap 'exit 0' TERM; "+idle), p.Shell("stubborn", "trap '' TERM; "+idle)
	require.False(t, p.untilGated("polite").exists("up"))
	p.proxy().endsCleanly(0, 0)
	require.Equal(t, [2]int{0, 137}, [2]int{polite.Wait(), stubborn.Wait()})
	ended, err := os.Stat(p.runFile("ctr/stubborn/exitcode"))
	require.NoError(t, err)
	require.True(t, ended.ModTime().Before(p.Timeline()[p.Position(proxyQuit)].At))
}

func TestContainerAddedByAPatchJustRuns(t *testing.T) {
	t.Parallel()
	require.Equal(t, 9, newPod(t, standin.Istio, plain).init().Shell("", "exit 9").Wait())
}

func TestDeadline_W21(t *testing.T) {
	t.Parallel()
	p := newPod(t, standin.Istio, withOut, "ARGO_TERMINATION_GRACE_PERIOD_SECONDS=2").init().proxy()
	p.ExecutorEnv = append(p.ExecutorEnv, "ARGO_DEADLINE="+time.Now().Add(7*time.Second).Format(time.RFC3339))
	p.launch("trap 'echo term' TERM; echo kept > out; "+idle).endsCleanly(137, 0).holds([]byte("kept\n"))
	require.Contains(t, p.log(), "term")
	require.Equal(t, "Step exceeded its deadline", p.Termination())
}

func TestProgress_W8_X4(t *testing.T) {
	t.Parallel()
	p := newPod(t, noMesh, plain, "ARGO_PROGRESS_FILE=/var/run/argo/progress", "ARGO_PROGRESS_PATCH_TICK_DURATION=50ms", "ARGO_PROGRESS_FILE_TICK_DURATION=10ms")
	p.start(`f=../var/run/argo/progress; echo no slash > $f; sleep 0.2; echo " 3/10 " >> $f; until [ -e go ]; do sleep 0.05; done`)
	p.until("progress is reported", func() bool { return p.API.Result().Progress == "3/10" }).write("go", nil).endsCleanly(0, 0)
}

func TestVersion_P11(t *testing.T) {
	t.Parallel()
	c := newPod(t, noMesh, plain).Executor("version", nil, "version", "--short")
	require.Zero(t, c.Wait())
	require.Regexp(t, `^meshwait: \S+\n$`, c.Output())
}

func TestEmissaryBesideTheStockWait_F7_F8_E15(t *testing.T) {
	t.Parallel()
	p := newPod(t, standin.Istio, `
container: {}
outputs:
  parameters: [{name: p, valueFrom: {path: $FS/p}}]
  artifacts: [{name: out, path: $FS/out/, archive: {none: {}}}, {name: absent, path: $FS/absent}, {name: pipe, path: $FS/pipe}]`).init().proxy()
	require.Equal(t, 64, p.Shell("main", "echo 1 > p; mkdir out; echo 2 > out/f; mkfifo pipe").Wait())
	require.Contains(t, p.Termination(), "pipe is not a regular file or directory")
	require.Equal(t, "0", p.read(p.runFile("ctr/main/exitcode")))
	require.Equal(t, "1\n", p.read(p.runFile("outputs/parameters"+p.FS("p"))))
	files, err := rig.Untar([]byte(p.read(p.runFile("outputs/artifacts" + p.FS("out.tgz")))))
	require.NoError(t, err)
	require.Equal(t, map[string]string{"out/f": "2\n"}, files)
	require.Equal(t, -1, p.Position(proxyQuit), "the stock wait is still uploading through the proxy")
}
