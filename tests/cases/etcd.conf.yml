# The configuration file of a member with client certificates. The tests fill in {directory}.
name: 'from-file'
data-dir: {directory}/data
snapshot-count: 10000
listen-peer-urls: http://127.0.0.1:2380
listen-client-urls: https://127.0.0.1:2479
advertise-client-urls: https://127.0.0.1:2479
discovery:
proxy: 'off'

client-transport-security:
  cert-file: {directory}/server.crt
  key-file: {directory}/server.key
  client-cert-auth: true
  trusted-ca-file: {directory}/ca.crt
  auto-tls: false

peer-transport-security:
  cert-file:
  key-file:
  trusted-ca-file:
