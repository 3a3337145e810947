package main

import (
	"context"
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
