package main

import (
	"time"

	"github.com/IBM/sarama"
)

func saramaConfig() *sarama.Config {
	config := sarama.NewConfig()
	config.Version = sarama.MaxVersion
	return config
}

func saramaProduce(work job) {
	config := saramaConfig()
	config.Producer.Return.Successes = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Idempotent = work.settings["enable.idempotence"] == "true"
	config.Net.MaxOpenRequests = 1
	if name, ok := work.settings["compression.type"]; ok {
		check(config.Producer.Compression.UnmarshalText([]byte(name)))
	}
	producer, err := sarama.NewSyncProducer([]string{work.address}, config)
	check(err)

	var messages []*sarama.ProducerMessage
	for _, input := range readRecords() {
		message := &sarama.ProducerMessage{Topic: work.topic, Timestamp: time.UnixMilli(input.Timestamp)}
		if input.Key != nil {
			message.Key = sarama.ByteEncoder(fromHex(input.Key))
		}
		if input.Value != nil {
			message.Value = sarama.ByteEncoder(fromHex(input.Value))
		}
		for _, header := range input.Headers {
			message.Headers = append(message.Headers, sarama.RecordHeader{Key: []byte(*header[0]), Value: fromHex(header[1])})
		}
		messages = append(messages, message)
	}
	check(producer.SendMessages(messages))
	for index, sent := range messages {
		emit("acked", event{"index": index, "partition": sent.Partition, "offset": sent.Offset})
	}
	check(producer.Close())
}

type saramaHandler struct{ topic string }

func (handler saramaHandler) Setup(session sarama.ConsumerGroupSession) error {
	emitPartitions("assigned", session.Claims()[handler.topic])
	return nil
}

func (handler saramaHandler) Cleanup(session sarama.ConsumerGroupSession) error {
	emitPartitions("revoked", session.Claims()[handler.topic])
	return nil
}

func (saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		read := record{Key: toHex(message.Key), Value: toHex(message.Value), Timestamp: message.Timestamp.UnixMilli()}
		for _, header := range message.Headers {
			name := string(header.Key)
			read.Headers = append(read.Headers, [2]*string{&name, toHex(header.Value)})
		}
		session.MarkMessage(message, "")
		emitRecord(message.Partition, message.Offset, read)
	}
	return nil
}

func saramaConsume(work job) {
	config := saramaConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	if interval, ok := work.settings["heartbeat.interval.ms"]; ok {
		duration, err := time.ParseDuration(interval + "ms")
		check(err)
		config.Consumer.Group.Heartbeat.Interval = duration
	}
	group, err := sarama.NewConsumerGroup([]string{work.address}, work.settings["group.id"], config)
	check(err)
	for running := untilStdinEnds(); running.Err() == nil; {
		check(group.Consume(running, []string{work.topic}, saramaHandler{work.topic}))
	}
	check(group.Close())
}
