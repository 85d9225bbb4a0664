use anyhow::Result;
use serde_json::json;
use trieage::records::{PathProbability, ResultRow, Ticket, printable, read_text, read_tickets, text_hash};

use crate::support::binary::Folder;

tests![
    a_bad_row_names_its_line_and_the_rest_go_on,
    ids_keep_their_type_and_digits,
    byte_order_marks_and_utf16_read_like_utf8,
    a_whole_file_that_is_not_utf8_is_refused_with_its_line,
    a_result_row_keeps_its_key_order_both_ways,
    a_path_entry_stands_for_one_value_or_several,
    the_text_hash_is_the_start_of_sha256,
    control_characters_are_spelled_out,
];

fn tickets(contents: impl AsRef<[u8]>) -> Result<Vec<Ticket>> {
    read_tickets(&Folder::new()?.write("tickets.jsonl", contents)?)?.collect()
}

fn a_bad_row_names_its_line_and_the_rest_go_on() -> Result<()> {
    let long = format!("{{\"text\":\"{}\"}}", "x".repeat(17 << 20));
    let bad: [(&[u8], &str); 8] = [
        (b"{\"text\": ", "not JSON"),
        (b"[1]", "not an object"),
        (b"{\"other\":\"hi\"}", "no \"text\""),
        (b"{\"text\":7}", "not a string"),
        (b"{\"text\":\" \"}", "empty"),
        (b"{\"text\":\"caf\xe9\"}", "not UTF-8"),
        (b"{\"text\":\"a\",\"text\":\"b\"}", "duplicate key"),
        (long.as_bytes(), "16 MiB"),
    ];
    for (row, cause) in bad {
        let read = tickets([b"{\"text\":\"first\"}\n \r\n", row, b"\n{\"text\":\"last\"}"].concat())?;
        let places: Vec<_> = read.iter().map(|ticket| (ticket.id.clone(), ticket.line)).collect();
        assert_eq!(places, [(json!(1), 1), (json!(2), 3), (json!(3), 4)], "{cause}");
        let message = read[1].text.clone().unwrap_err();
        assert!(message.starts_with("line 3: ") && message.contains(cause), "{message}");
        assert_eq!(read[2].text.as_deref(), Ok("last"));
    }
    Ok(())
}

fn ids_keep_their_type_and_digits() -> Result<()> {
    let ticket = |id| Ok::<_, anyhow::Error>(tickets(format!("{{\"id\": {id} ,\"text\":\"hi\"}}"))?.remove(0));
    for id in ["7", "7.0", "\"007\"", "-3", "9007199254740993", "18446744073709551615", "[\"a\",1]"] {
        assert_eq!(ticket(id)?.id.to_string(), id);
    }
    for id in ["123456789012345678901234567890", "1.10", "1e3"] {
        assert!(ticket(id)?.text.unwrap_err().contains("put it in quotes"), "{id} would be rewritten");
    }
    Ok(())
}

fn byte_order_marks_and_utf16_read_like_utf8() -> Result<()> {
    let text = "\u{feff}{\"text\":\"Rückgabe 退款\"}\r\n";
    let utf16 = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    for bytes in [text.as_bytes().to_vec(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        assert_eq!(tickets(bytes)?, [Ticket::from_text("Rückgabe 退款")]);
    }
    Ok(())
}

fn a_whole_file_that_is_not_utf8_is_refused_with_its_line() -> Result<()> {
    let error = read_text(&Folder::new()?.write("prompt.txt", b"\xef\xbb\xbfone\ncaf\xe9")?).unwrap_err();
    assert!(error.to_string().contains("prompt.txt: line 2: not UTF-8"), "{error}");
    Ok(())
}

fn a_result_row_keeps_its_key_order_both_ways() -> Result<()> {
    let least = r#"{"id":1,"output":null,"raw":"{","finish_reason":"length","problem":null,"action":"fail"}"#;
    let most = concat!(
        r#"{"id":"a","output":{"z":null},"raw":"{\"z\":null}","finish_reason":"stop","problem":"uncertain","#,
        r#""action":"review","message":"m","text_hash":"00","#,
        r#""probabilities":{"z":[{"value":null,"probability":0.4}],"a":[]},"#,
        r#""path_probabilities":{"z":[{"value":null,"probability":0.4},{"values":[1,2],"probability":0.6}]},"#,
        r#""confidence":0.4,"first_attempt":{"raw":"","finish_reason":"stop","problem":"empty"},"duration_ms":1.5}"#
    );
    for text in [least, most] {
        assert_eq!(serde_json::to_string(&serde_json::from_str::<ResultRow>(text)?)?, text);
    }
    Ok(())
}

fn a_path_entry_stands_for_one_value_or_several() -> Result<()> {
    let entries = [PathProbability::new(vec![json!("a")], 0.25), PathProbability::new(vec![json!(1), json!(2)], 0.75)];
    assert_eq!(json!(entries), json!([{"value": "a", "probability": 0.25}, {"values": [1, 2], "probability": 0.75}]));
    Ok(())
}

fn the_text_hash_is_the_start_of_sha256() -> Result<()> {
    assert_eq!(text_hash("abc"), "ba7816bf8f01cfea"); // The example in FIPS 180.
    Ok(())
}

fn control_characters_are_spelled_out() -> Result<()> {
    assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}é退"), r"a\u{1b}[2J\n\u{9b}\u{202e}é退");
    Ok(())
}
