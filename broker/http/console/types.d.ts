// The answers of /api/v1, as far as the console reads them. Only the type checker uses this file.

interface Refusal {
  code: string;
  message: string;
}

interface Health {
  partition_count: number;
  under_replicated_partitions: number;
  offline_partitions: number;
}

interface Broker {
  id: number;
  state: string;
  rack: string | null;
  listeners: { name: string; host: string; port: number }[] | null;
  leaders: number;
  replicas: number;
}

interface Cluster extends Health {
  cluster_id: string;
  version: string;
  broker_id: number;
  principal: string;
  topic_count: number;
  brokers: Broker[];
}

interface Rates {
  bytes_in_per_second: number;
  bytes_out_per_second: number;
  records_in_per_second: number;
  records_out_per_second: number;
}

interface Core {
  shard: number;
  cpu: number;
  busy: number;
  stalled: boolean;
  partitions: number;
  connections: number;
  requests_per_second: number;
}

interface Load extends Rates {
  broker_id: number;
  timestamp: number;
  uptime_seconds: number;
  resident_bytes: number | null;
  cores: Core[];
  requests: { api: string; per_second: number; p50_ms: number | null; p99_ms: number | null }[];
  topics: (Rates & { name: string })[];
  folders: { path: string; state: string; log_bytes: number; total_bytes: number | null; free_bytes: number | null }[];
}

interface Page {
  total: number;
  next: string | null;
}

interface TopicSummary extends Health {
  name: string;
  internal: boolean;
  replication_factor: number;
  records: number | null;
  size_bytes: number | null;
}

interface Partition {
  partition: number;
  leader: number | null;
  start_offset: number | null;
  end_offset: number | null;
  replicas: { broker: number; in_sync: boolean; size_bytes: number | null }[];
}

interface Topic extends TopicSummary {
  configs: Record<string, string> | null;
  partitions: Partition[];
}

interface GroupSummary {
  id: string;
  type: string;
  state: string;
  coordinator: number;
  member_count: number | null;
  topics: string[] | null;
  lag: number | null;
  lag_seconds: number | null;
}

interface Member {
  id: string;
  instance_id: string | null;
  client_id: string;
  host: string;
  assignment: { topic: string; partitions: number[] }[];
}

interface Progress {
  topic: string;
  partition: number;
  committed_offset: number;
  end_offset: number | null;
  lag: number | null;
  lag_seconds: number | null;
}

interface Group extends GroupSummary {
  assignor: string;
  members: Member[];
  offsets: Progress[];
}

interface Pair {
  key?: string | null;
  key_encoding?: string | null;
  value?: string | null;
  value_encoding?: string | null;
}

interface LogRecord extends Pair {
  partition: number;
  offset: number;
  timestamp: number;
  headers?: Pair[];
  omitted_bytes?: number;
}

interface Position {
  partition: number;
  start_offset: number;
  end_offset: number;
  first_offset: number;
}

interface Reading {
  records: LogRecord[];
  cursor: string;
  caught_up: boolean;
  partitions: Position[];
}

/** What a page is given. `signal` ends when the user leaves it. */
interface Visit {
  main: HTMLElement;
  query: URLSearchParams;
  signal: AbortSignal;
}

type Child = Node | string | null | false | undefined | Child[];
