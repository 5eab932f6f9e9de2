//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
)

// report holds the samples by workload and by who ran it.
type report map[[2]string][]sample

func (r report) add(name, who string, s sample) {
	r[[2]string{name, who}] = append(r[[2]string{name, who}], s)
}

// median is zero if there is no sample.
func (r report) median(name, who string, of func(sample) float64) float64 {
	var values []float64
	for _, s := range r[[2]string{name, who}] {
		if s.failed == "" {
			values = append(values, of(s))
		}
	}
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	return (values[len(values)/2] + values[(len(values)-1)/2]) / 2
}

// times returns the two figures of a row. A step with no artifact has one: init and save, or the command and save.
func (r report) times(w workload, who string) (save, load float64) {
	switch w.name {
	case "idle":
		return r.median(w.name, who, func(s sample) float64 { return (s.save + s.load).Seconds() }), 0
	case "print":
		return r.median(w.name, who, func(s sample) float64 { return s.command.Seconds() }), r.median(w.name, who, func(s sample) float64 { return s.save.Seconds() })
	}
	return r.median(w.name, who, func(s sample) float64 { return s.save.Seconds() }), r.median(w.name, who, func(s sample) float64 { return s.load.Seconds() })
}

func pair(format string, a, b float64) string {
	switch {
	case !(a > 0 && a < 1e9):
		return ""
	case !(b > 0 && b < 1e9):
		return fmt.Sprintf(format, a)
	}
	return fmt.Sprintf(format+" / "+format, a, b)
}

func (r report) tables() string {
	var times, memory strings.Builder
	times.WriteString("\n| Save / load | Stock | rclone | meshwait | Against stock | Cores busy | Size against stock |\n|---|---|---|---|---|---|---|\n")
	memory.WriteString("\n| Peak memory in MiB, stock / meshwait | init | wait | Emissary, during the command | Emissary, during the save |\n|---|---|---|---|---|\n")
	for _, w := range workloads {
		if r[[2]string{w.name, meshwait}] == nil {
			continue
		}
		stockSave, stockLoad := r.times(w, stock)
		peerSave, peerLoad := r.times(w, rclone)
		save, load := r.times(w, meshwait)
		stockTimes := pair("%.2f s", stockSave, stockLoad)
		if runs := r[[2]string{w.name, stock}]; stockTimes == "" && runs != nil {
			stockTimes = "fails (" + runs[0].failed + ")"
		}
		size := func(s sample) float64 { return float64(s.stored) }
		fmt.Fprintf(&times, "| %s | %s | %s | %s | %s | %s | %s |\n", w.title, stockTimes, pair("%.2f s", peerSave, peerLoad), pair("%.2f s", save, load),
			pair("%.1f×", stockSave/save, stockLoad/load),
			pair("%.0f%%", r.median(w.name, meshwait, func(s sample) float64 { return 100 * s.saveBusy }), r.median(w.name, meshwait, func(s sample) float64 { return 100 * s.loadBusy })),
			pair("%.3f×", r.median(w.name, meshwait, size)/r.median(w.name, stock, size), 0))
		memory.WriteString("| " + w.title)
		for i := range 4 {
			mib := func(s sample) float64 {
				return float64([]int64{s.init, s.wait, s.emissary, s.emissaryPeak}[i]) / (1 << 20)
			}
			fmt.Fprintf(&memory, " | %s / %s", orDash(pair("%.0f", r.median(w.name, stock, mib), 0)), orDash(pair("%.0f", r.median(w.name, meshwait, mib), 0)))
		}
		memory.WriteString(" |\n")
	}
	return times.String() + memory.String()
}

func orDash(text string) string {
	if text == "" {
		return "–"
	}
	return text
}

// chart draws the save times of the first rows, each scaled to the stock executor's.
func (r report) chart() string {
	const left, width, rowHeight, barHeight = 330, 400, 56, 14
	rows := workloads[:slices.IndexFunc(workloads, func(w workload) bool { return w.name == "print" })]
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="860" height="%d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="white"/>
<text x="12" y="24" font-weight="bold">Time to save, as a share of the stock executor's</text>
`, 48+rowHeight*len(rows))
	for i, w := range rows {
		y := 44 + i*rowHeight
		longest, _ := r.times(w, stock)
		fmt.Fprintf(&svg, "<text x=\"12\" y=\"%d\">%s</text>\n", y+barHeight-2, w.title)
		for _, bar := range [][2]string{{stock, "#9aa0a6"}, {rclone, "#e8a33d"}, {meshwait, "#1a73e8"}} {
			if seconds, _ := r.times(w, bar[0]); seconds > 0 && longest > 0 {
				length := width * min(1, seconds/longest)
				fmt.Fprintf(&svg, "<rect x=\"%d\" y=\"%d\" width=\"%.1f\" height=\"%d\" fill=%q/><text x=\"%.1f\" y=\"%d\">%s %.1f s</text>\n",
					left, y, length, barHeight, bar[1], left+length+6, y+barHeight-2, bar[0], seconds)
				y += barHeight + 2
			}
		}
	}
	return svg.String() + "</svg>\n"
}
