// Package progress shows how far a long job has come: as a bar on a terminal,
// and as a line every few seconds anywhere else. A quick job shows nothing.
package progress

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	"github.com/keyturn-project/keyturn/internal/ui/text"
)

const (
	barInterval  = 200 * time.Millisecond
	lineInterval = 5 * time.Second
)

// Bar reports on one job. Its methods are safe for concurrent use.
type Bar struct {
	title string
	stop  func()

	mu          sync.Mutex
	done, total int64
	// since and base are the time and the count that the rate is measured from.
	since time.Time
	base  int64
}

// New starts reporting to w. The caller must call Done before it writes
// anything else to the same terminal.
func New(w io.Writer, title string) *Bar {
	b := &Bar{title: text.Safe(title)}
	report := b.printLines
	if f, ok := w.(*os.File); ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" {
		report = b.drawBar
	}
	quit := make(chan struct{})
	var reporter sync.WaitGroup
	reporter.Go(func() { report(w, quit) })
	b.stop = sync.OnceFunc(func() {
		close(quit)
		reporter.Wait()
	})
	return b
}

// Set records that done of total items are finished. A count that goes down
// means that the job has started over.
func (b *Bar) Set(done, total int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.since.IsZero() || done < b.done {
		b.since, b.base = time.Now(), done
	}
	b.done, b.total = done, max(total, done)
}

// Done stops reporting and clears the bar. It may be called twice.
func (b *Bar) Done() { b.stop() }

func (b *Bar) state() (done, total int64, summary string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.total == 0 {
		return 0, 0, "starting"
	}
	summary = fmt.Sprintf("%s of %s (%d%%)", text.Number(b.done), text.Number(b.total), 100*b.done/b.total)
	if elapsed := time.Since(b.since).Seconds(); b.done > b.base && elapsed > 0 {
		rate := float64(b.done-b.base) / elapsed
		left := time.Duration(float64(b.total-b.done) / rate * float64(time.Second))
		summary += fmt.Sprintf(", %s/s, %v left", text.Number(int64(rate+0.5)), left.Round(time.Second))
	}
	return b.done, b.total, summary
}

// wait reports whether the job is still running after d.
func wait(d time.Duration, quit <-chan struct{}) bool {
	select {
	case <-quit:
		return false
	case <-time.After(d):
		return true
	}
}

func (b *Bar) printLines(w io.Writer, quit <-chan struct{}) {
	for wait(lineInterval, quit) {
		_, _, summary := b.state()
		_, _ = fmt.Fprintf(w, "%s: %s\n", b.title, summary)
	}
}

func (b *Bar) drawBar(w io.Writer, quit <-chan struct{}) {
	if !wait(barInterval, quit) {
		return
	}
	screen := mpb.New(mpb.WithOutput(w), mpb.WithWidth(30), mpb.WithRefreshRate(barInterval))
	// With no total at its start, a bar does not end by itself on reaching one.
	bar := screen.AddBar(0, mpb.PrependDecorators(decor.Name(b.title)), mpb.AppendDecorators(decor.Any(func(decor.Statistics) string {
		_, _, summary := b.state()
		return summary
	})))
	for running := true; running; running = wait(barInterval, quit) {
		done, total, _ := b.state()
		bar.SetTotal(total, false)
		bar.SetCurrent(done)
	}
	bar.Abort(true)
	screen.Wait()
}
