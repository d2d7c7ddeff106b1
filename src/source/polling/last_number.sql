-- The last number that the table's sequence has handed out. It is null for a role that may not read the sequence.
SELECT last_value FROM pg_sequences
WHERE format('%I.%I', schemaname, sequencename) = (SELECT pg_get_serial_sequence({regclass}::text, 'seq'))
