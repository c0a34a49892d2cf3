// An older peer: plain C on librdmacm and protobuf-c, written from docs/protocol.md alone. It sends
// no private data, and so speaks the baseline.
//
//     legacy_client HOST PORT pub SUBJECT          a message for each line of standard input
//     legacy_client HOST PORT sub PATTERN COUNT    prints that many payloads, a line each
//
// XRCBUS_TOKEN holds the token, if the broker wants one. For a loopback address, run it with
// LD_PRELOAD=libsoftrdma-preload.so.

#include <errno.h>
#include <poll.h>
#include <rdma/rdma_verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "examples/control.pb-c.h"

enum { kFrameSize = 4096, kControlFrameSize = 1024, kWindow = 8, kReceives = 32 };
enum { kControl = 1, kData = 2, kCredit = 3 };
enum { kContinues = 1, kAckWanted = 2 };
enum { kMessage = 1, kGap = 2 };

struct frame_header {
  uint8_t kind, flags;
  uint16_t stream;
  uint32_t window;
  uint64_t epoch, sequence, ack;
};

struct record_header {
  uint32_t size;
  uint8_t type, flags;
  uint16_t subject_size;
  uint32_t subscription;
  uint16_t reply_size, headers_size;
  uint64_t value;
};

enum { kBodySize = kFrameSize - sizeof(struct frame_header) };

// Bytes that have arrived and do not yet make a whole message or record.
struct pending {
  uint8_t* data;
  size_t size;
};

struct client {
  struct rdma_cm_id* id;
  struct ibv_mr* mr;
  char (*buffers)[kFrameSize];  // The receives, and then one for sending.
  struct pending control, records;
  uint64_t epoch;
  uint64_t sent, acked, limit;  // Of the stream to the broker.
  uint64_t received;            // Of the stream from it.
  int heartbeat_ms;
  long long pinged_ms;
  long wanted;  // Messages still to print.
  bool welcomed, subscribed, farewell;
};

static void require(bool good, const char* what) {
  if (good) return;
  (void)fprintf(stderr, "legacy_client: %s failed: %s\n", what, strerror(errno));
  exit(1);
}

static void refuse(const char* reason) {
  (void)fprintf(stderr, "legacy_client: %s\n", reason);
  exit(1);
}

static long long now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

static void append(struct pending* to, const void* bytes, size_t size) {
  uint8_t* larger = realloc(to->data, to->size + size + 1);
  require(larger != NULL, "realloc");
  memcpy(larger + to->size, bytes, size);
  to->data = larger;
  to->size += size;
}

static void consume(struct pending* from, size_t size) {
  from->size -= size;
  memmove(from->data, from->data + size, from->size);
}

// There is one send buffer, so each send is waited for.
static void send_frame(struct client* c, uint8_t kind, uint8_t flags, const void* body,
                       size_t size) {
  struct frame_header header = {.kind = kind};
  if (kind != kControl)
    header = (struct frame_header){kind, flags, 0, kWindow, c->epoch, 0, c->received};
  if (kind == kData) header.sequence = c->sent++;
  char* buffer = c->buffers[kReceives];
  memcpy(buffer, &header, sizeof header);
  memcpy(buffer + sizeof header, body, size);
  struct ibv_wc wc;
  require(
      rdma_post_send(c->id, NULL, buffer, sizeof header + size, c->mr, IBV_SEND_SIGNALED) == 0 &&
          rdma_get_send_comp(c->id, &wc) == 1,
      "a send");
  if (wc.status != IBV_WC_SUCCESS) refuse(ibv_wc_status_str(wc.status));
}

static void send_control(struct client* c, const Xrcbus__Proto__Control* message) {
  const uint32_t size = xrcbus__proto__control__get_packed_size(message);
  uint8_t* bytes = malloc(sizeof size + size);
  require(bytes != NULL, "malloc");
  memcpy(bytes, &size, sizeof size);
  xrcbus__proto__control__pack(message, bytes + sizeof size);
  const size_t most = kControlFrameSize - sizeof(struct frame_header);
  for (size_t at = 0; at < sizeof size + size; at += most) {
    const size_t left = sizeof size + size - at;
    send_frame(c, kControl, 0, bytes + at, left < most ? left : most);
  }
  free(bytes);
}

// For ping and goodbye, which have no fields.
static void send_word(struct client* c, Xrcbus__Proto__Control__BodyCase word) {
  Xrcbus__Proto__Empty empty = XRCBUS__PROTO__EMPTY__INIT;
  Xrcbus__Proto__Control message = XRCBUS__PROTO__CONTROL__INIT;
  message.body_case = word;
  message.ping = &empty;
  send_control(c, &message);
}

static void on_control(struct client* c, const Xrcbus__Proto__Control* message) {
  if (message->body_case == XRCBUS__PROTO__CONTROL__BODY_ERROR) refuse(message->error->reason);
  if (message->body_case == XRCBUS__PROTO__CONTROL__BODY_FAREWELL) c->farewell = true;
  if (message->body_case == XRCBUS__PROTO__CONTROL__BODY_WELCOME) {
    c->epoch = message->welcome->epoch;
    c->heartbeat_ms = (int)message->welcome->heartbeat_interval_ms;
    c->welcomed = true;
  }
  if (message->body_case == XRCBUS__PROTO__CONTROL__BODY_SUBSCRIBED) {
    if (message->subscribed->error != NULL) refuse(message->subscribed->error->reason);
    c->subscribed = true;
  }
}

static void read_control(struct client* c) {
  uint32_t size = 0;
  while (c->control.size >= sizeof size) {
    memcpy(&size, c->control.data, sizeof size);
    if (c->control.size < sizeof size + size) return;
    Xrcbus__Proto__Control* message =
        xrcbus__proto__control__unpack(NULL, size, c->control.data + sizeof size);
    if (message == NULL) refuse("a control message is malformed");
    on_control(c, message);
    xrcbus__proto__control__free_unpacked(message, NULL);
    consume(&c->control, sizeof size + size);
  }
}

static void read_records(struct client* c) {
  struct record_header record;
  while (c->records.size >= sizeof record) {
    memcpy(&record, c->records.data, sizeof record);
    const size_t head =
        sizeof record + record.subject_size + record.reply_size + record.headers_size;
    if (record.size < head) refuse("a record is malformed");
    if (c->records.size < record.size) return;
    if (record.type == kGap) refuse("messages were lost");
    if (record.type == kMessage && c->wanted > 0) {
      const size_t size = record.size - head;
      require(fwrite(c->records.data + head, 1, size, stdout) == size && putchar('\n') != EOF,
              "writing");
      --c->wanted;
    }
    consume(&c->records, record.size);
  }
}

static void on_frame(struct client* c, const char* frame, size_t size) {
  struct frame_header header;
  if (size < sizeof header) refuse("a frame is malformed");
  memcpy(&header, frame, sizeof header);
  if (header.ack > c->acked) c->acked = header.ack;
  if (header.ack + header.window > c->limit) c->limit = header.ack + header.window;
  if (header.kind == kControl) {
    append(&c->control, frame + sizeof header, size - sizeof header);
    read_control(c);
  } else if (header.kind == kData) {
    if (header.sequence != c->received++) refuse("a frame is out of order");
    append(&c->records, frame + sizeof header, size - sizeof header);
    read_records(c);
    send_frame(c, kCredit, 0, "", 0);
  }
}

static void post_receive(struct client* c, size_t index) {
  require(rdma_post_recv(c->id, (void*)index, c->buffers[index], kFrameSize, c->mr) == 0,
          "posting a receive");
}

// Handles one frame, or waits a while for one or for `input`. True if `input` is readable.
static bool step(struct client* c, int input) {
  if (c->welcomed && now_ms() - c->pinged_ms >= c->heartbeat_ms) {
    c->pinged_ms = now_ms();
    send_word(c, XRCBUS__PROTO__CONTROL__BODY_PING);
  }
  struct ibv_wc wc;
  require(ibv_req_notify_cq(c->id->recv_cq, 0) == 0, "arming");
  if (ibv_poll_cq(c->id->recv_cq, 1, &wc) == 1) {
    if (wc.status != IBV_WC_SUCCESS) refuse(ibv_wc_status_str(wc.status));
    on_frame(c, c->buffers[wc.wr_id], wc.byte_len);
    post_receive(c, wc.wr_id);
    return false;
  }
  struct pollfd fds[] = {{c->id->recv_cq_channel->fd, POLLIN, 0}, {input, POLLIN, 0}};
  poll(fds, 2, c->heartbeat_ms);
  if (fds[0].revents != 0) {
    struct ibv_cq* cq = NULL;
    void* context = NULL;
    require(ibv_get_cq_event(c->id->recv_cq_channel, &cq, &context) == 0, "taking an event");
    ibv_ack_cq_events(cq, 1);
  }
  return fds[1].revents != 0;
}

static void connect_to(struct client* c, const char* host, const char* port) {
  struct rdma_addrinfo hints = {.ai_port_space = RDMA_PS_TCP};
  struct rdma_addrinfo* address = NULL;
  require(rdma_getaddrinfo(host, port, &hints, &address) == 0, "resolving");
  struct ibv_qp_init_attr attr = {.cap = {1, kReceives, 1, 1, 0}, .qp_type = IBV_QPT_RC};
  require(rdma_create_ep(&c->id, address, NULL, &attr) == 0, "making an endpoint");
  rdma_freeaddrinfo(address);
  c->buffers = aligned_alloc(kFrameSize, (size_t)(kReceives + 1) * kFrameSize);
  c->mr = rdma_reg_msgs(c->id, c->buffers, (size_t)(kReceives + 1) * kFrameSize);
  require(c->mr != NULL, "registering memory");
  for (size_t i = 0; i < kReceives; ++i) post_receive(c, i);
  struct rdma_conn_param parameters = {.retry_count = 7, .rnr_retry_count = 7};
  require(rdma_connect(c->id, &parameters) == 0, "connecting");
  struct ibv_qp_attr timer = {.min_rnr_timer = 10};
  require(ibv_modify_qp(c->id->qp, &timer, IBV_QP_MIN_RNR_TIMER) == 0, "setting the RNR timer");

  char* token = getenv("XRCBUS_TOKEN");
  Xrcbus__Proto__Hello hello = XRCBUS__PROTO__HELLO__INIT;
  hello.name = (ProtobufCBinaryData){strlen("legacy"), (uint8_t*)"legacy"};
  if (token != NULL) hello.token = (ProtobufCBinaryData){strlen(token), (uint8_t*)token};
  Xrcbus__Proto__Control message = XRCBUS__PROTO__CONTROL__INIT;
  message.body_case = XRCBUS__PROTO__CONTROL__BODY_HELLO;
  message.hello = &hello;
  send_control(c, &message);
  while (!c->welcomed) step(c, -1);
}

static void publish(struct client* c, const char* subject, const uint8_t* payload, size_t size) {
  const struct record_header header = {.size = sizeof header + strlen(subject) + size,
                                       .type = kMessage,
                                       .subject_size = strlen(subject)};
  struct pending record = {NULL, 0};
  append(&record, &header, sizeof header);
  append(&record, subject, strlen(subject));
  append(&record, payload, size);
  for (size_t at = 0; at < record.size; at += kBodySize) {
    while (c->sent >= c->limit) step(c, -1);
    const size_t left = record.size - at;
    send_frame(c, kData, kAckWanted | (at > 0 ? kContinues : 0), record.data + at,
               left < kBodySize ? left : kBodySize);
  }
  free(record.data);
}

static void publish_lines(struct client* c, const char* subject) {
  struct pending input = {NULL, 0};
  for (ssize_t got = 1; got > 0;) {
    char chunk[kFrameSize];
    if (!step(c, STDIN_FILENO)) continue;
    got = read(STDIN_FILENO, chunk, sizeof chunk);
    require(got >= 0, "reading");
    append(&input, chunk, got);
    for (const uint8_t* end; (end = memchr(input.data, '\n', input.size)) != NULL;) {
      publish(c, subject, input.data, end - input.data);
      consume(&input, end - input.data + 1);
    }
  }
  if (input.size > 0) publish(c, subject, input.data, input.size);
  free(input.data);
  while (c->acked < c->sent) step(c, -1);
}

static void subscribe(struct client* c, char* pattern, long count) {
  Xrcbus__Proto__Subscribe request = XRCBUS__PROTO__SUBSCRIBE__INIT;
  request.id = 1;
  request.pattern = (ProtobufCBinaryData){strlen(pattern), (uint8_t*)pattern};
  request.stall_timeout_ms = UINT32_MAX;
  Xrcbus__Proto__Control message = XRCBUS__PROTO__CONTROL__INIT;
  message.body_case = XRCBUS__PROTO__CONTROL__BODY_SUBSCRIBE;
  message.subscribe = &request;
  c->wanted = count;
  send_control(c, &message);
  while (!c->subscribed) step(c, -1);
  (void)fprintf(stderr, "subscribed to %s\n", pattern);
  while (c->wanted > 0) step(c, -1);
}

int main(int argc, char** argv) {
  const bool publishing = argc == 5 && strcmp(argv[3], "pub") == 0;
  if (!publishing && (argc != 6 || strcmp(argv[3], "sub") != 0)) {
    (void)fprintf(stderr, "usage: legacy_client HOST PORT pub SUBJECT | sub PATTERN COUNT\n");
    return 2;
  }
  struct client c = {.limit = kWindow, .heartbeat_ms = 1000, .pinged_ms = now_ms()};
  connect_to(&c, argv[1], argv[2]);
  if (publishing) {
    publish_lines(&c, argv[4]);
  } else {
    subscribe(&c, argv[4], strtol(argv[5], NULL, 10));
  }
  c.welcomed = false;  // No more pings.
  send_word(&c, XRCBUS__PROTO__CONTROL__BODY_GOODBYE);
  while (!c.farewell) step(&c, -1);
  rdma_disconnect(c.id);
  rdma_dereg_mr(c.mr);
  rdma_destroy_ep(c.id);
  free((void*)c.buffers);
  free(c.control.data);
  free(c.records.data);
  return fflush(stdout) == 0 ? 0 : 1;
}
