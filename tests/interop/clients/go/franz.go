package main

import (
	"bufio"
	"context"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func franzProduce(work job) {
	options := []kgo.Opt{kgo.SeedBrokers(work.address), kgo.DefaultProduceTopic(work.topic)}
	if name, ok := work.settings["compression.type"]; ok {
		options = append(options, kgo.ProducerBatchCompression(map[string]kgo.CompressionCodec{
			"none":   kgo.NoCompression(),
			"gzip":   kgo.GzipCompression(),
			"snappy": kgo.SnappyCompression(),
			"lz4":    kgo.Lz4Compression(),
			"zstd":   kgo.ZstdCompression(),
		}[name]))
	}
	if work.settings["enable.idempotence"] == "false" {
		options = append(options, kgo.DisableIdempotentWrite())
	}
	client, err := kgo.NewClient(options...)
	check(err)
	defer client.Close()

	var records []*kgo.Record
	for _, input := range readRecords() {
		next := &kgo.Record{Key: fromHex(input.Key), Value: fromHex(input.Value), Timestamp: time.UnixMilli(input.Timestamp)}
		for _, header := range input.Headers {
			next.Headers = append(next.Headers, kgo.RecordHeader{Key: *header[0], Value: fromHex(header[1])})
		}
		records = append(records, next)
	}
	check(client.ProduceSync(context.Background(), records...).FirstErr())
	for index, sent := range records {
		emit("acked", event{"index": index, "partition": sent.Partition, "offset": sent.Offset})
	}
}

func franzTransact(work job) {
	id := kgo.TransactionalID(work.settings["transactional.id"])
	client, err := kgo.NewClient(kgo.SeedBrokers(work.address), kgo.DefaultProduceTopic(work.topic), id)
	check(err)
	defer client.Close()

	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		words := strings.Fields(lines.Text())
		var records []*kgo.Record
		for _, value := range words[1:] {
			records = append(records, kgo.KeyStringRecord(value, value))
		}
		check(client.BeginTransaction())
		check(client.ProduceSync(context.Background(), records...).FirstErr())
		check(client.EndTransaction(context.Background(), words[0] == "commit"))
	}
}

func franzConsume(work job) {
	commit := func(client *kgo.Client) { check(client.CommitUncommittedOffsets(context.Background())) }
	options := []kgo.Opt{
		kgo.SeedBrokers(work.address),
		kgo.ConsumeTopics(work.topic),
		kgo.ConsumerGroup(work.settings["group.id"]),
		kgo.FetchMaxWait(500 * time.Millisecond),
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, topics map[string][]int32) {
			emitPartitions("assigned", topics[work.topic])
		}),
		kgo.OnPartitionsRevoked(func(_ context.Context, client *kgo.Client, topics map[string][]int32) {
			commit(client)
			emitPartitions("revoked", topics[work.topic])
		}),
	}
	if work.settings["isolation.level"] == "read_committed" {
		options = append(options, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	if interval, ok := work.settings["heartbeat.interval.ms"]; ok {
		duration, err := time.ParseDuration(interval + "ms")
		check(err)
		options = append(options, kgo.HeartbeatInterval(duration))
	}
	client, err := kgo.NewClient(options...)
	check(err)
	defer client.Close()

	running := untilStdinEnds()
	for {
		fetches := client.PollFetches(running)
		if running.Err() != nil {
			return
		}
		check(fetches.Err())
		for _, fetched := range fetches.Records() {
			read := record{Key: toHex(fetched.Key), Value: toHex(fetched.Value), Timestamp: fetched.Timestamp.UnixMilli()}
			for _, header := range fetched.Headers {
				read.Headers = append(read.Headers, [2]*string{&header.Key, toHex(header.Value)})
			}
			emitRecord(fetched.Partition, fetched.Offset, read)
		}
	}
}
