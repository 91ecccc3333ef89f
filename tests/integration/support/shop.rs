//! A web server for the lab that counts its requests, and a project that deploys it.

use serde_json::{Value, json};

use super::Project;
use super::lab::{Space, with};
use super::release::object;

/// FAIL is the percentage of requests that fail, and LATENCY the seconds that each is said to take.
const SERVER: &str = r##"
mkdir -p /tmp/www/cgi-bin; cd /tmp/www/cgi-bin; : >/tmp/hits
cat >work <<'END'
#!/bin/sh
code=200; [ $((RANDOM % 100)) -lt "$FAIL" ] && code=500
echo $code >>/tmp/hits
printf 'HTTP/1.0 %s Done\r\n\r\n%s' $code "$HOSTNAME"
END
cat >health <<'END'
#!/bin/sh
[ -z "$SICK" ] && printf 'HTTP/1.0 200 OK\r\n\r\nok' && exit
printf 'HTTP/1.0 500 Sick\r\n\r\n<b>no database</b> at %s' "$PASSWORD"
END
cat >metrics <<'END'
#!/bin/sh
printf 'Content-Type: text/plain; version=0.0.4\r\n\r\n'
awk -v each="$LATENCY" '{n[$1]++} END {
  print "# TYPE http_requests_total counter"; n[200] += 0
  for (code in n) print "http_requests_total{code=\"" code "\"}", n[code]
  print "latency_seconds_sum", NR * each; print "latency_seconds_count", NR }' /tmp/hits
END
chmod +x *; httpd -p 8080 -h /tmp/www; echo listening; touch /tmp/ready
trap exit TERM; while [ ! -e /tmp/crash ]; do sleep 1; done; rm /tmp/crash; echo "lost the queue"; exit 7
"##;

pub const HEALTH: &str =
    "{name: health, http: {port: http, path: /cgi-bin/health, contains: ok}, timeout: 8}";

/// `settings` are shell assignments: FAIL, LATENCY or SICK.
pub fn server(settings: &str) -> String {
    format!("export FAIL=${{FAIL:-0}} LATENCY=0.1 {settings}\n{SERVER}")
}

/// It goes on serving while its endpoint is taken away.
pub fn web(space: &Space, tag: &str) -> Value {
    with(
        space.web(tag),
        &[
            (
                "APP/ports",
                json!([{"name": "http", "containerPort": 8080}]),
            ),
            (
                "APP/lifecycle",
                json!({"preStop": {"sleep": {"seconds": 6}}}),
            ),
            ("POD/terminationGracePeriodSeconds", json!(7)),
        ],
    )
}

pub fn service() -> Value {
    object(
        "Service",
        "web",
        "spec",
        json!({"selector": {"app": "web"}, "ports": [{"port": 8080}]}),
    )
}

/// With a good version that serves, which is returned.
pub fn serving(keys: &str) -> (Space, Project, String) {
    let space = Space::new();
    let project = Project::with(&space.pipeline(keys));
    let good = space.release_of(&project, &server(""));
    space.apply(&service());
    space.serve(&web(&space, &good));
    (space, project, good)
}
