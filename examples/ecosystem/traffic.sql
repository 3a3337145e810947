CREATE TABLE page_views (
  page STRING,
  size_bytes INT,
  viewed_at TIMESTAMP(3),
  WATERMARK FOR viewed_at AS viewed_at - INTERVAL '1' SECOND
) WITH (
  'connector' = 'kafka',
  'topic' = 'page_views',
  'format' = 'csv',
  'scan.startup.mode' = 'earliest-offset',
  'properties.bootstrap.servers' = '$brokers',
  'properties.group.id' = 'traffic'
);

CREATE TABLE traffic (
  window_start TIMESTAMP(3),
  page STRING,
  view_count BIGINT,
  size_bytes INT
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
SELECT window_start, page, COUNT(*), SUM(size_bytes)
FROM TABLE(TUMBLE(TABLE page_views, DESCRIPTOR(viewed_at), INTERVAL '10' SECOND))
GROUP BY window_start, window_end, page;
