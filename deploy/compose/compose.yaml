# The host with RabbitMQ, PostgreSQL and Mailpit on one machine. docs/deploying.md says how to make
# .env and secrets/.
name: wharfage

services:
  wharfage:
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    restart: unless-stopped
    env_file: .env # for variables of your own
    environment:
      AMQP_URL: amqp://wharfage:${RABBITMQ_PASSWORD:?set it in .env}@rabbitmq:5672/%2f
      STORE_URL: postgres://wharfage:${POSTGRES_PASSWORD:?set it in .env}@postgres/wharfage
      SMTP_URL: ${SMTP_URL:-smtp://mailpit:1025}
    ports:
      - 127.0.0.1:4100:4100
    volumes:
      # These are folders, since a mounted file would not follow an editor that replaces it.
      - ./config:/etc/wharfage:ro,z
      - ./secrets/wharfage:/run/secrets/wharfage:ro,z
      - wharfage:/var/lib/wharfage
    stop_grace_period: 45s # longer than limits.drain
    mem_limit: 6g # plugins get half, as limits.plugin_memory
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    depends_on:
      rabbitmq: { condition: service_healthy }
      postgres: { condition: service_healthy }
      mailpit: { condition: service_started }

  rabbitmq:
    image: rabbitmq:4.2-management
    hostname: rabbitmq # its data is kept under this name
    restart: unless-stopped
    environment:
      RABBITMQ_DEFAULT_USER: wharfage
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:?set it in .env}
    ports:
      - 127.0.0.1:5672:5672
      - 127.0.0.1:15672:15672
    volumes:
      - rabbitmq:/var/lib/rabbitmq
    stop_grace_period: 1m
    healthcheck:
      # rabbitmq-diagnostics would run as root, and can make a cookie that the starting broker cannot read.
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/5672"]
      interval: 5s
      start_period: 2m

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: wharfage
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # By TCP, which stays closed while the first start sets the database up.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=wharfage]
      interval: 5s
      start_period: 1m

  mailpit:
    image: axllent/mailpit:v1.27
    restart: unless-stopped
    ports:
      - 127.0.0.1:8025:8025

  prometheus:
    image: prom/prometheus:v3.5.0
    profiles: [monitoring]
    restart: unless-stopped
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ../prometheus:/etc/prometheus:ro,z
      - ./secrets/wharfage/METRICS_TOKEN:/run/secrets/wharfage/METRICS_TOKEN:ro,z
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.3.1
    profiles: [monitoring]
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in .env}
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ../grafana/datasource.yaml:/etc/grafana/provisioning/datasources/wharfage.yaml:ro,z
      - ../grafana/provider.yaml:/etc/grafana/provisioning/dashboards/wharfage.yaml:ro,z
      - ../grafana/dashboard.json:/etc/grafana/dashboards/wharfage.json:ro,z

volumes:
  wharfage:
  rabbitmq:
  postgres:
  prometheus:
