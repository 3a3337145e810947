// Command client puts franz-go or sarama, named by its first argument, behind the interface of
// ../README.md.
package main

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"
	"strings"
	"sync"
)

type job struct {
	address, topic string
	settings       map[string]string
}

type record struct {
	Key       *string      `json:"key"`
	Value     *string      `json:"value"`
	Headers   [][2]*string `json:"headers"`
	Timestamp int64        `json:"timestamp"`
}

type event map[string]any

var output sync.Mutex

func main() {
	work := job{address: os.Args[3], topic: os.Args[4], settings: map[string]string{}}
	for _, pair := range os.Args[5:] {
		key, value, _ := strings.Cut(pair, "=")
		work.settings[key] = value
	}
	map[string]func(job){
		"franz-go produce":   franzProduce,
		"franz-go consume":   franzConsume,
		"sarama produce":     saramaProduce,
		"sarama consume":     saramaConsume,
		"franz-go transact":  franzTransact,
		"franz-go transform": franzTransform,
	}[os.Args[1]+" "+os.Args[2]](work)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func readRecords() (records []record) {
	input := json.NewDecoder(os.Stdin)
	for {
		var next record
		err := input.Decode(&next)
		if errors.Is(err, io.EOF) {
			return records
		}
		check(err)
		records = append(records, next)
	}
}

func untilStdinEnds() context.Context {
	running, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		_, err := io.Copy(io.Discard, os.Stdin)
		check(err)
	}()
	return running
}

func emit(name string, fields event) {
	output.Lock()
	defer output.Unlock()
	fields["event"] = name
	check(json.NewEncoder(os.Stdout).Encode(fields))
}

func emitPartitions(name string, partitions []int32) {
	emit(name, event{"partitions": append([]int32{}, partitions...)})
}

func emitRecord(partition int32, offset int64, read record) {
	emit("record", event{
		"partition": partition, "offset": offset, "timestamp": read.Timestamp,
		"key": read.Key, "value": read.Value, "headers": append([][2]*string{}, read.Headers...),
	})
}

func fromHex(text *string) []byte {
	if text == nil {
		return nil
	}
	bytes, err := hex.DecodeString(*text)
	check(err)
	return bytes
}

func toHex(bytes []byte) *string {
	if bytes == nil {
		return nil
	}
	text := hex.EncodeToString(bytes)
	return &text
}
