# Every process reports the same table, so the table's gauges are taken with max. If several databases have a table
# of one name, add the label that tells them apart to each "by".
groups:
  - name: pg-outbox-relay
    rules:
      - alert: OutboxEventsLate
        expr: max by (table) (outbox_oldest_pending_age_seconds) > 300
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "An event in {{ $labels.table }} has been pending for {{ $value | humanizeDuration }}"
          description: Run pg-outbox-relay status, and then pg-outbox-relay doctor.
      - alert: OutboxEventsDead
        expr: max by (table) (outbox_events{state="dead"}) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} events in {{ $labels.table }} are dead"
          description: Run pg-outbox-relay list --state dead, and retry or discard them.
      - alert: OutboxMessagesDead
        expr: max by (table) (outbox_letters{state="dead"}) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} received messages of {{ $labels.table }} are dead"
          description: Run pg-outbox-relay list --inbox, and retry or discard them.
      - alert: OutboxDisconnected
        expr: outbox_connected == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.name }} on {{ $labels.instance }} cannot use its {{ $labels.server }}"
          description: It reconnects by itself, and nothing is lost. Run pg-outbox-relay doctor.
      - alert: OutboxUnreadable
        expr: max by (table) (outbox_database_up) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No process can read {{ $labels.table }}, so its backlog is unknown"
          description: Run pg-outbox-relay doctor.
      - alert: OutboxMetricsMissing
        expr: absent(outbox_database_up) and absent(outbox_delivering)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No process reports on the outbox, so no other alert can fire
          description: Check that a relay is running, and that it is scraped.
      - alert: OutboxPaused
        expr: max by (table) (outbox_paused) == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.table }} has been paused for half an hour"
          description: Run pg-outbox-relay resume.
      - alert: OutboxSlotStuck
        expr: max by (slot) (outbox_slot_stuck_events) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Events that keep failing hold the slot {{ $labels.slot }}"
          description: The relay's log has their ids. Mend the cause, or pass over them with the source's skip option.
      - alert: OutboxSlotKeepsWal
        expr: max by (slot) (outbox_slot_retained_bytes) > 5 * 1024 ^ 3
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "The slot {{ $labels.slot }} keeps {{ $value | humanize1024 }}B of WAL"
          description: It can fill the server's disk. Run pg-outbox-relay doctor.
