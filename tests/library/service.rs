//! Runs `examples/service.rs` on a loopback port.

#[allow(dead_code)]
#[path = "../../examples/service.rs"]
mod example;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

use ecp_core::{IndexBuilder, IndexWriter, Input, Metric};
use serde_json::{Value, json};

use crate::rows::*;
use crate::scratch::Scratch;

fn post(address: SocketAddr, path: &str, body: &Value) -> Outcome<(u16, Value)> {
    let (mut stream, body, mut reply) = (TcpStream::connect(address)?, body.to_string(), String::new());
    write!(
        stream,
        "POST {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )?;
    stream.read_to_string(&mut reply)?;
    let (head, body) = reply.split_once("\r\n\r\n").ok_or("no body")?;
    Ok((head["HTTP/1.1 ".len()..][..3].parse()?, serde_json::from_str(body)?))
}

#[test]
fn the_service_pages_through_one_tenants_rows() -> Outcome {
    let (scratch, rows) = (Scratch::new(), Rows::noise(1, 300, 4));
    let tenants: Vec<_> = (0..300).map(|row| ["a", "b", "c"][row % 3]).collect();
    let index = scratch.build(&IndexBuilder::new(), Input::from(&rows.source()).attribute("tenant", tenants));
    let (listener, served) = (TcpListener::bind("127.0.0.1:0")?, index.clone());
    let address = listener.local_addr()?;
    std::thread::spawn(move || example::serve(listener, served));

    let (mut request, mut ids) = (json!({"vector": rows.row(1), "k": 30}), Vec::new());
    while request["cursor"] != Value::Null || ids.is_empty() {
        let (status, page) = post(address, "/tenants/b/search", &request)?;
        assert_eq!(status, 200, "{page}");
        ids.extend(serde_json::from_value::<Vec<u64>>(page["ids"].clone())?);
        request = json!({"cursor": page["cursor"], "k": 30});
    }
    assert!(ids.into_iter().eq(rows.nearest(Metric::L2, rows.row(1), 300, |row| row % 3 == 1).iter().map(|hit| hit.1)));

    let (_, page) = post(address, "/tenants/b/search", &json!({"vector": rows.row(1), "k": 1}))?;
    let (status, other) = post(address, "/tenants/a/search", &json!({"cursor": page["cursor"]}))?;
    assert!(status == 400 && other["error"].as_str().is_some_and(|error| error.contains("another filter")), "{other}");

    let mut writer = IndexWriter::open(index.path())?;
    writer.add(Input::from(&rows.pick([1]).source()).attribute("tenant", vec!["new"]))?;
    writer.commit()?;
    assert_eq!(post(address, "/tenants/new/search", &json!({"vector": rows.row(1)}))?.1["ids"], json!([300]));
    for wrong in [json!({"vector": [1.0]}), json!({}), json!({"cursor": "x"}), json!({"vector": rows.row(1), "k": 0})] {
        let (status, reply) = post(address, "/tenants/b/search", &wrong)?;
        assert!(status == 400 && !reply["error"].as_str().unwrap().contains(index.path().to_str().unwrap()), "{reply}");
    }
    Ok(())
}
