// river load|run URL MESSAGES: one trial of River. `load` reads one JSON body from each line of its input.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

const (
	giveUpAfter = 300 * time.Second
	loadBatch   = 10_000
	// River fetches as many jobs as it has free workers, so it needs many to fetch in large batches.
	maxWorkers    = 4000
	fetchCooldown = time.Millisecond
)

type order struct {
	Number   int    `json:"number"`
	Customer string `json:"customer"`
	Item     string `json:"item"`
	Quantity int    `json:"quantity"`
	Cents    int64  `json:"cents"`
	Note     string `json:"note"`
}

func (order) Kind() string { return "OrderPlaced" }

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: river load|run URL MESSAGES")
	}
	ctx, cancel := context.WithTimeout(context.Background(), giveUpAfter)
	defer cancel()
	pool := must(pgxpool.New(ctx, os.Args[2]))
	if os.Args[1] == "load" {
		load(ctx, pool)
	} else {
		run(ctx, pool, must(strconv.Atoi(os.Args[3])))
	}
}

func load(ctx context.Context, pool *pgxpool.Pool) {
	must(must(rivermigrate.New(riverpgxv5.New(pool), nil)).Migrate(ctx, rivermigrate.DirectionUp, nil))
	client := must(river.NewClient(riverpgxv5.New(pool), &river.Config{}))
	var jobs []river.InsertManyParams
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var args order
		check(json.Unmarshal(lines.Bytes(), &args))
		jobs = append(jobs, river.InsertManyParams{Args: args})
	}
	for first := 0; first < len(jobs); first += loadBatch {
		must(client.InsertManyFast(ctx, jobs[first:min(first+loadBatch, len(jobs))]))
	}
}

func run(ctx context.Context, pool *pgxpool.Pool, messages int) {
	ledger := make([]atomic.Int32, messages)
	var unhandled sync.WaitGroup
	unhandled.Add(messages)
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(_ context.Context, job *river.Job[order]) error {
		if ledger[job.Args.Number].Add(1) > 1 {
			log.Fatal("a message was handled twice")
		}
		unhandled.Done()
		return nil
	}))
	context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			log.Fatal("it stalled")
		}
	})
	client := newClient(pool, workers)

	began, cpuBefore := time.Now(), cpuTime()
	check(client.Start(ctx))
	unhandled.Wait()
	// Stopping waits until every completion is stored.
	check(client.Stop(ctx))
	sample := map[string]float64{
		"messages_per_second":    float64(messages) / time.Since(began).Seconds(),
		"cpu_micros_per_message": float64((cpuTime() - cpuBefore).Microseconds()) / float64(messages),
		"peak_mb":                peakMegabytes(),
	}
	var left int
	check(pool.QueryRow(ctx, "SELECT count(*) FROM river_job WHERE state <> 'completed'").Scan(&left))
	if left > 0 {
		log.Fatalf("%d jobs are not completed", left)
	}
	fmt.Println(string(must(json.Marshal(sample))))
}

func newClient(pool *pgxpool.Pool, workers *river.Workers) *river.Client[pgx.Tx] {
	return must(river.NewClient(riverpgxv5.New(pool), &river.Config{
		Workers:           workers,
		Queues:            map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: maxWorkers}},
		FetchCooldown:     fetchCooldown,
		FetchPollInterval: fetchCooldown,
		Logger:            slog.New(slog.DiscardHandler),
	}))
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func peakMegabytes() float64 {
	kibibytes := regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(must(os.ReadFile("/proc/self/status")))[1]
	return must(strconv.ParseFloat(string(kibibytes), 64)) * 1024 / 1e6
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
