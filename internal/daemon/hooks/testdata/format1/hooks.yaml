version: 1
preRetire: {name: backup, httpGet: {host: 127.0.0.1, port: 8080, path: /backup}}
preSwap: {sleep: {seconds: 1}}
postSwap:
  - exec: {command: ["true"]}
turnKey:
  name: clé
  timeout: 1m
  exec: {command: ["true"]}
