# The servers for the examples:
#
#   docker compose up --wait                    PostgreSQL and RabbitMQ
#   docker compose --profile kafka up --wait    and Kafka, at 127.0.0.1:9092
#
#   export DATABASE_URL=postgres://outbox:outbox@127.0.0.1:5432/outbox
#   export AMQP_URL=amqp://outbox:outbox@127.0.0.1:5672

name: pg-outbox-relay

services:
  postgres:
    image: postgres:18
    # Only source: 'wal' needs this.
    command: [postgres, -c, wal_level=logical]
    environment:
      POSTGRES_USER: outbox
      POSTGRES_PASSWORD: outbox
    ports: ["127.0.0.1:5432:5432"]
    healthcheck:
      # By TCP, which the server that runs during initialisation does not offer.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=outbox]
      interval: 2s
      retries: 30

  rabbitmq:
    image: rabbitmq:4-management
    environment:
      RABBITMQ_DEFAULT_USER: outbox
      RABBITMQ_DEFAULT_PASS: outbox
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672"]
    healthcheck:
      # Not rabbitmq-diagnostics: run early and as root, it makes an Erlang cookie that the server cannot read.
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/5672"]
      interval: 2s
      retries: 60

  kafka:
    image: apache/kafka:4.1.0
    profiles: [kafka]
    ports: ["127.0.0.1:9092:9092"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "127.0.0.1:9092", --list]
      interval: 5s
      retries: 30
