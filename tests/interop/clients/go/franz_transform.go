package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	endTxnKey          = 26
	txnOffsetCommitKey = 28
)

// A lockstep reports the steps of a transaction, and waits for an answer to each.
type lockstep struct {
	turn    sync.Mutex
	answers *bufio.Scanner
}

func (l *lockstep) report(step string, fields event) string {
	l.turn.Lock()
	defer l.turn.Unlock()
	emit(step, fields)
	if !l.answers.Scan() {
		os.Exit(0)
	}
	return l.answers.Text()
}

// A session sends the offsets and ends the transaction in one call, so only hooks get between the two.
func (l *lockstep) OnBrokerRead(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, err error) {
	if key == txnOffsetCommitKey && err == nil {
		l.report("offsets", event{})
	}
}

func (l *lockstep) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, err error) {
	if key == endTxnKey && err == nil {
		l.report("ending", event{})
	}
}

func franzTransform(work job) {
	milliseconds := func(key string) time.Duration {
		duration, err := time.ParseDuration(work.settings[key] + "ms")
		check(err)
		return duration
	}
	steps := &lockstep{answers: bufio.NewScanner(os.Stdin)}
	session, err := kgo.NewGroupTransactSession(
		kgo.SeedBrokers(strings.Split(work.address, ",")...),
		kgo.ConsumeTopics(work.topic),
		kgo.ConsumerGroup(work.settings["group.id"]),
		kgo.InstanceID(work.settings["group.instance.id"]),
		kgo.SessionTimeout(milliseconds("session.timeout.ms")),
		kgo.RebalanceTimeout(milliseconds("max.poll.interval.ms")),
		kgo.HeartbeatInterval(milliseconds("heartbeat.interval.ms")),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxWait(250*time.Millisecond),
		kgo.TransactionalID(work.settings["transactional.id"]),
		kgo.TransactionTimeout(milliseconds("transaction.timeout.ms")),
		kgo.RecordPartitioner(kgo.StickyKeyPartitioner(nil)),
		// The defaults would outlast most faults.
		kgo.DialTimeout(3*time.Second),
		kgo.RequestTimeoutOverhead(3*time.Second),
		kgo.ProduceRequestTimeout(3*time.Second),
		kgo.MetadataMinAge(250*time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 200 * time.Millisecond }),
		kgo.WithHooks(steps),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelError, nil)),
	)
	check(err)
	for running := context.Background(); ; {
		fetches := session.PollRecords(running, 500)
		fetches.EachError(func(_ string, _ int32, err error) { fmt.Fprintln(os.Stderr, err) })
		if fetches.NumRecords() > 0 {
			transact(running, session, steps, fetches.Records(), strings.Split(work.settings["outputs"], ","))
		}
	}
}

func transact(running context.Context, session *kgo.GroupTransactSession, steps *lockstep, inputs []*kgo.Record, topics []string) {
	var places [][2]int64
	for _, input := range inputs {
		places = append(places, [2]int64{int64(input.Partition), input.Offset})
	}
	number := steps.report("begin", event{"inputs": places})
	check(session.Begin())
	group := session.Client().OptValue(kgo.ConsumerGroup)
	var outputs []*kgo.Record
	for _, input := range inputs {
		key := fmt.Sprintf("%s:%d:%d", group, input.Partition, input.Offset)
		for _, topic := range topics {
			outputs = append(outputs, &kgo.Record{Topic: topic, Key: []byte(key), Value: []byte(number + ":" + key)})
		}
	}
	commits := false
	if err := session.ProduceSync(running, outputs...).FirstErr(); err != nil {
		fmt.Fprintln(os.Stderr, err)
	} else {
		commits = steps.report("produced", event{}) == "commit"
	}
	committed, err := session.End(running, kgo.TransactionEndTry(commits))
	check(err)
	steps.report("ended", event{"committed": committed})
}
