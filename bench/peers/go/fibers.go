// The fiber workloads, with a goroutine for each fiber and the sizes of measure.h.
package main

import (
	"log"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"sync"
	"time"
)

const (
	callbackCount       = 8
	spawnBatchSize      = 1000
	spawnBatchCount     = 1000
	yieldingFiberCount  = 100
	yieldsPerFiber      = 50_000
	yieldCount          = yieldingFiberCount * yieldsPerFiber
	queueRoundTripCount = 1_000_000
	awaitCount          = 1_000_000
	idleFiberCount      = 100_000
)

// Needs no lock, because only one thread runs goroutines.
var counter int

var group sync.WaitGroup

// Go compiles a generic function once for each underlying type of its type argument, so each of
// these arrays holds eight distinct functions.
var (
	countingFunctions = [callbackCount]func(){
		countGoroutine[[0]byte], countGoroutine[[1]byte], countGoroutine[[2]byte], countGoroutine[[3]byte],
		countGoroutine[[4]byte], countGoroutine[[5]byte], countGoroutine[[6]byte], countGoroutine[[7]byte],
	}
	yieldingFunctions = [callbackCount]func(){
		yieldInTurn[[0]byte], yieldInTurn[[1]byte], yieldInTurn[[2]byte], yieldInTurn[[3]byte],
		yieldInTurn[[4]byte], yieldInTurn[[5]byte], yieldInTurn[[6]byte], yieldInTurn[[7]byte],
	}
	increments = [callbackCount]func(int) int{
		incrementValue[[0]byte], incrementValue[[1]byte], incrementValue[[2]byte], incrementValue[[3]byte],
		incrementValue[[4]byte], incrementValue[[5]byte], incrementValue[[6]byte], incrementValue[[7]byte],
	}
)

func countGoroutine[_ any]() {
	counter++
	group.Done()
}

func yieldInTurn[_ any]() {
	for range yieldsPerFiber {
		counter++
		runtime.Gosched()
	}
	if counter <= yieldCount/2 {
		log.Fatal("the goroutines did not alternate")
	}
	group.Done()
}

func incrementValue[_ any](value int) int {
	return value + 1
}

func checkCount(count, expectedCount int) {
	if count != expectedCount {
		log.Fatalf("the count is %d; expected %d", count, expectedCount)
	}
}

func computeMeanNs(startTime time.Time, operationCount int) float64 {
	return float64(time.Since(startTime).Nanoseconds()) / float64(operationCount)
}

func runBatch(functions *[callbackCount]func(), size int) {
	group.Add(size)
	for i := range size {
		go functions[i%callbackCount]()
	}
	group.Wait()
}

// The first batch is a warm-up.
func measureSpawns() float64 {
	runBatch(&countingFunctions, spawnBatchSize)
	startTime := time.Now()
	for range spawnBatchCount {
		runBatch(&countingFunctions, spawnBatchSize)
	}
	checkCount(counter, (spawnBatchCount+1)*spawnBatchSize)
	return computeMeanNs(startTime, spawnBatchCount*spawnBatchSize)
}

func measureYields() float64 {
	startTime := time.Now()
	runBatch(&yieldingFunctions, yieldingFiberCount)
	checkCount(counter, yieldCount)
	return computeMeanNs(startTime, yieldCount)
}

func measureRoundTrips() float64 {
	requests, responses := make(chan int, 1), make(chan int, 1)
	go func() {
		for value := range requests {
			responses <- increments[value%callbackCount](value)
		}
	}()
	startTime, value := time.Now(), 0
	for range queueRoundTripCount {
		requests <- value
		value = <-responses
	}
	checkCount(value, queueRoundTripCount)
	return computeMeanNs(startTime, queueRoundTripCount)
}

// A channel that is used once. Its value is the next promise to complete.
type promise chan promise

func exchangePromises(otherPromise promise) {
	for counter < awaitCount {
		counter++
		ownPromise := make(promise)
		otherPromise <- ownPromise
		otherPromise = <-ownPromise
	}
	if otherPromise != nil {
		close(otherPromise)
	}
}

func measureAwaits() float64 {
	startTime, firstPromise := time.Now(), make(promise)
	group.Go(func() { exchangePromises(firstPromise) })
	exchangePromises(<-firstPromise)
	group.Wait()
	checkCount(counter, awaitCount)
	return computeMeanNs(startTime, awaitCount)
}

// Returns the size of the resident pages and the page tables.
func readMemoryBytes() (totalBytes int) {
	status, err := os.ReadFile("/proc/self/status")
	exitOnError(err)
	fields := regexp.MustCompile(`Vm(?:RSS|PTE):\s*(\d+) kB`).FindAllSubmatch(status, -1)
	checkCount(len(fields), 2)
	for _, field := range fields {
		kibibytes, err := strconv.Atoi(string(field[1]))
		exitOnError(err)
		totalBytes += kibibytes << 10
	}
	return totalBytes
}

func measureIdleBytes() float64 {
	initialBytes, finished := readMemoryBytes(), make(chan struct{})
	wait := func() {
		group.Done()
		<-finished
	}
	group.Add(idleFiberCount)
	for range idleFiberCount {
		go wait()
	}
	group.Wait()
	return float64(readMemoryBytes()-initialBytes) / idleFiberCount
}
