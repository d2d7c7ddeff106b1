import static java.nio.charset.StandardCharsets.UTF_8;

import com.rabbitmq.client.AMQP;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.ConnectionFactory;
import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Date;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.connect.source.SourceRecord;

/**
 * Obeys `warm <events>`, `start` and `stop` on its input, and answers each with a line. Records are taken in Connect's
 * own form, which spares Debezium a conversion, and a batch is marked as done once the broker has confirmed it.
 */
public class Relay {
  interface Publisher {
    void publish(List<SourceRecord> batch) throws Exception;
  }

  static final String WARM_UP = "WarmUp";
  static final Semaphore published = new Semaphore(0);
  static Path dir;
  static URI database;
  /** The exchange, or the topics' prefix. */
  static String address;
  static Publisher publisher;

  public static void main(String[] args) throws Exception {
    dir = Path.of(args[0]);
    database = URI.create(args[1]);
    address = args[3];
    try {
      publisher = args[2].startsWith("kafka:") ? kafka(URI.create(args[2]).getAuthority()) : rabbitMq(args[2]);
      obey(new BufferedReader(new InputStreamReader(System.in)));
    } catch (Exception failure) {
      failure.printStackTrace();
    }
    exit();
  }

  static void obey(BufferedReader commands) throws Exception {
    long cpuAtStart = 0;
    for (String command; (command = commands.readLine()) != null; ) {
      if (command.startsWith("warm ")) {
        var engine = start("warm_up");
        published.acquire(Integer.parseInt(command.substring(5)));
        engine.close();
        System.out.println("warm");
      } else if (command.equals("start")) {
        cpuAtStart = cpuUs();
        start("outbox");
        System.out.println("started");
      } else {
        System.out.println((cpuUs() - cpuAtStart) + " " + peakKb());
      }
    }
  }

  static DebeziumEngine<?> start(String table) throws Exception {
    var polling = new CountDownLatch(1);
    var engine = DebeziumEngine.create(Connect.class)
        .using(settings(table))
        .using(new DebeziumEngine.ConnectorCallback() {
          @Override
          public void pollingStarted() {
            polling.countDown();
          }
        })
        .using((success, message, failure) -> {
          if (success) return;
          System.err.println(message);
          exit();
        })
        .notifying((events, committer) -> {
          var batch = events.stream().map(event -> event.value()).toList();
          try {
            publisher.publish(batch);
          } catch (Exception failure) {
            throw new IllegalStateException(failure);
          }
          for (var event : events) committer.markProcessed(event);
          committer.markBatchFinished();
          published.release(batch.size());
        })
        .build();
    new Thread(engine).start();
    polling.await();
    return engine;
  }

  static Properties settings(String table) {
    var settings = new Properties();
    var login = database.getUserInfo().split(":");
    settings.putAll(Map.of(
        "name", table,
        "connector.class", "io.debezium.connector.postgresql.PostgresConnector",
        "offset.storage.file.filename", dir.resolve(table + ".offsets").toString(),
        "database.hostname", database.getHost(),
        "database.port", String.valueOf(database.getPort()),
        "database.dbname", database.getPath().substring(1),
        "database.user", login[0],
        "database.password", login[1],
        "topic.prefix", table));
    settings.putAll(Map.of(
        "plugin.name", "pgoutput",
        "slot.name", table,
        "publication.name", table,
        "publication.autocreate.mode", "disabled",
        "table.include.list", "public." + table,
        "snapshot.mode", "no_data",
        // The default of 500 would be most of its latency, and would stall a drain whenever its queue ran dry.
        "poll.interval.ms", "5",
        // Spares it the context headers, which no other contender sends.
        "extended.headers.enabled", "false"));
    settings.putAll(Map.of(
        "transforms", "outbox",
        "transforms.outbox.type", "io.debezium.transforms.outbox.EventRouter",
        "transforms.outbox.table.field.event.key", "aggregate_id",
        "transforms.outbox.table.fields.additional.placement", "type:header,aggregate_type:header",
        "transforms.outbox.route.by.field", "aggregate_type",
        "transforms.outbox.route.topic.replacement", address + ".${routedByValue}"));
    return settings;
  }

  static Publisher rabbitMq(String url) throws Exception {
    var factory = new ConnectionFactory();
    factory.setUri(url);
    Channel channel = factory.newConnection().createChannel();
    channel.confirmSelect();
    // A queue that confirms the warm-up and keeps none of it.
    channel.queueBind(channel.queueDeclare("", false, true, true, Map.of("x-max-length", 0)).getQueue(), address, WARM_UP);
    return batch -> {
      for (var record : batch) {
        var properties = new AMQP.BasicProperties.Builder()
            .deliveryMode(2)
            .messageId(header(record, "id"))
            .type(header(record, "type"))
            .contentType("application/json")
            .timestamp(new Date(record.timestamp()))
            .headers(Map.of("aggregate_type", header(record, "aggregate_type"), "aggregate_id", record.key()))
            .build();
        channel.basicPublish(address, properties.getType(), true, properties, record.value().toString().getBytes(UTF_8));
      }
      channel.waitForConfirmsOrDie();
    };
  }

  static Publisher kafka(String brokers) throws Exception {
    try (var admin = Admin.create(Map.<String, Object>of("bootstrap.servers", brokers))) {
      admin.createTopics(List.of(new NewTopic(address + "." + WARM_UP, 6, (short) 1))).all().get();
    }
    // Idempotence and acks=all are the defaults. Each batch is flushed, so lingering adds no latency.
    Map<String, Object> settings = Map.of("bootstrap.servers", brokers, "batch.size", 256 << 10);
    var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
    return batch -> {
      var receipts = new ArrayList<Future<?>>(batch.size());
      for (var record : batch) {
        var message = new ProducerRecord<>(record.topic(), record.key().toString(), record.value().toString());
        for (var name : List.of("id", "type", "aggregate_type")) {
          message.headers().add(name, header(record, name).getBytes(UTF_8));
        }
        receipts.add(producer.send(message));
      }
      producer.flush();
      for (var receipt : receipts) receipt.get();
    };
  }

  static String header(SourceRecord record, String name) {
    return record.headers().lastWithName(name).value().toString();
  }

  static long cpuUs() {
    return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos() / 1000;
  }

  static String peakKb() throws Exception {
    var status = Path.of("/proc/self/status");
    return Files.exists(status) ? Files.readString(status).replaceAll("(?s).*VmHWM:\\s*(\\d+).*", "$1") : "NaN";
  }

  static void exit() {
    for (var file : dir.toFile().listFiles()) file.delete();
    dir.toFile().delete();
    Runtime.getRuntime().halt(0);
  }
}
