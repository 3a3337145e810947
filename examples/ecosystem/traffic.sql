CREATE TABLE views (
  page STRING,
  bytes INT,
  viewed_at TIMESTAMP(3),
  WATERMARK FOR viewed_at AS viewed_at - INTERVAL '1' SECOND
) WITH (
  'connector' = 'kafka',
  'topic' = 'views',
  'format' = 'csv',
  'scan.startup.mode' = 'earliest-offset',
  'properties.bootstrap.servers' = '$brokers',
  'properties.group.id' = 'traffic'
);

CREATE TABLE traffic (
  window_start TIMESTAMP(3),
  page STRING,
  view_count BIGINT,
  bytes INT
) WITH (
  'connector' = 'kafka',
  'topic' = 'traffic',
  'format' = 'csv',
  'csv.disable-quote-character' = 'true',
  'sink.delivery-guarantee' = 'exactly-once',
  'sink.transactional-id-prefix' = 'traffic',
  'properties.bootstrap.servers' = '$brokers',
  -- Flink's default of an hour is more than a broker's transaction.max.timeout.ms allows.
  'properties.transaction.timeout.ms' = '600000'
);

INSERT INTO traffic
SELECT window_start, page, COUNT(*), SUM(bytes)
FROM TABLE(TUMBLE(TABLE views, DESCRIPTOR(viewed_at), INTERVAL '10' SECOND))
GROUP BY window_start, window_end, page;
