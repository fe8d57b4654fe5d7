// Busy goroutines, timers and a loopback server, which all check their own results. The program
// runs until the directory "proceed" appears, and appends each round's number to the file "rounds".
package main

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"runtime"
	"sync/atomic"
	"time"
)

const steps = 3000000

var ticks, sums atomic.Int64

func check(ok bool, what ...any) {
	if !ok {
		fmt.Fprintln(os.Stderr, what...)
		os.Exit(1)
	}
}

// The loop has no call, so the collector can stop it only by a signal.
func iterate(x float64) float64 {
	for i := 0; i < steps; i++ {
		x = 3.9 * x * (1 - x)
	}
	return x
}

func compute(seed float64) {
	for first := iterate(seed); ; sums.Add(1) {
		check(iterate(seed) == first, "a computation has changed its result")
	}
}

func sleep() {
	for ; ; ticks.Add(1) {
		start := time.Now()
		<-time.After(3 * time.Millisecond)
		check(time.Since(start) >= 3*time.Millisecond, "a timer has fired early")
	}
}

func serve(listener net.Listener) {
	for {
		connection, err := listener.Accept()
		check(err == nil, "accept:", err)
		go func() {
			defer connection.Close()
			for lines := bufio.NewScanner(connection); lines.Scan(); {
				fmt.Fprintln(connection, "got", lines.Text())
			}
		}()
	}
}

func ask(connection net.Conn, round int) {
	fmt.Fprintln(connection, round)
	answer, err := bufio.NewReader(connection).ReadString('\n')
	check(answer == fmt.Sprintln("got", round), "round", round, "has the answer", answer, err)
}

func main() {
	check(os.Mkdir("started", 0o777) == nil, "the program has started over")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err == nil, "listen:", err)
	dial := func() net.Conn {
		connection, err := net.Dial("tcp", listener.Addr().String())
		check(err == nil, "dial:", err)
		return connection
	}
	go serve(listener)
	go sleep()
	go compute(0.25)
	go compute(0.75)
	lasting := dial()
	round := 0
	for ; ; round++ {
		if _, err := os.Stat("proceed"); err == nil {
			break
		}
		ask(lasting, round)
		brief := dial()
		ask(brief, round)
		brief.Close()
		for tick, sum := ticks.Load(), sums.Load(); ticks.Load() == tick || sums.Load() == sum; {
			runtime.GC()
		}
		file, err := os.OpenFile("rounds", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
		check(err == nil, "open:", err)
		fmt.Fprintln(file, round+1)
		file.Close()
	}
	fmt.Println(round, "rounds")
}
