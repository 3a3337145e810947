"""Real processes and librdkafka clients under crashes, pauses, lost disks and network partitions."""
