//! A bad row gets its own result with its line, and the rest go on.

use anyhow::Result;
use serde_json::json;

use super::{classify, column, folder, run, tickets};

tests![
    in_a_table,
    quotes_in_a_tsv_need_not_pair_up,
    a_stray_quote_makes_no_tickets_of_a_cells_lines,
    in_an_array,
    an_array_that_is_cut_off_keeps_its_answers_and_says_so,
    quotes_that_never_close_cost_linear_time,
    fit_leaves_them_out_and_names_them,
];

fn in_a_table() -> Result<()> {
    let bad: [(&[u8], &str); 7] = [
        (b"b,late, again,x", "the row has 4"),
        (b"b,late", "the row has 2"),
        (b"b,,x", "empty"),
        (b"b,caf\xe9,x", "--encoding"),
        (b"b,\"never closed,x", "quote is not closed"),
        (b"b,\"said \"no\" twice\",x", "quote is not closed"),
        (b"b,\"no\" twice,x", "quote is not closed"),
    ];
    for (row, cause) in bad {
        for (end, last) in [("\n", "last"), ("\r\n", "\"last\""), ("\r", "\"last\"")] {
            let before = "id,text,other\na,\"two\nlines\",x\n\n".replace('\n', end);
            let read = tickets(
                "t.csv",
                [before.as_bytes(), row, format!("{end}c,next,x{end}d,{last},x").as_bytes()].concat(),
            )?;
            let places: Vec<_> =
                read.iter().map(|ticket| json!([ticket.id, ticket.line, ticket.text.as_ref().ok()])).collect();
            assert_eq!(
                json!(places),
                json!([["a", 2, "two\nlines"], ["b", 5, null], ["c", 6, "next"], ["d", 7, "last"]]),
                "{cause}"
            );
            let message = read[1].text.clone().unwrap_err();
            assert!(message.starts_with("line 5: ") && message.contains(cause), "{message}");
        }
    }
    Ok(())
}

fn quotes_in_a_tsv_need_not_pair_up() -> Result<()> {
    let texts = ["\"Help\" she said", "\"never closed", "a 27\" screen"];
    let read = tickets("t.tsv", format!("id\ttext\n1\t{}\n", texts.join("\n1\t")))?;
    assert_eq!(read.iter().map(|ticket| ticket.text.as_deref()).collect::<Vec<_>>(), texts.map(Ok));
    Ok(())
}

fn a_stray_quote_makes_no_tickets_of_a_cells_lines() -> Result<()> {
    for cell in ["first\nsaid \"hi\" to me\nthird, fourth", "said \"hi\" to me\nsecond, third", "a\n5\" wide\nb, c"] {
        let read = tickets("t.csv", format!("id,text\n1,\"{cell}\"\n2,\"next\"\n"))?;
        let texts: Vec<_> = read.iter().map(|ticket| ticket.text.as_deref().ok()).collect();
        assert_eq!(texts, [None, Some("next")], "{cell}");
    }
    Ok(())
}

fn in_an_array() -> Result<()> {
    for (item, cause) in [
        ("7", "not an object"),
        ("[{}]", "not an object"),
        ("{\"text\": oops}", "not JSON"),
        ("{}", "no \"text\""),
        ("{\"text\": \"5\" wide\"}", "not JSON"),
    ] {
        let read =
            tickets("t.json", format!("[\n{{\"text\":\n\"a ]}}\\\"\"}},\n{item},\n{{\"text\": \"last\"}}\n]\n"))?;
        assert_eq!(read.iter().map(|ticket| ticket.line).collect::<Vec<_>>(), [2, 4, 5]);
        assert_eq!((read[0].text.as_deref(), read[2].text.as_deref()), (Ok("a ]}\""), Ok("last")));
        assert!(read[1].text.as_ref().is_err_and(|message| message.contains(cause)), "{:?}", read[1]);
    }
    Ok(())
}

fn an_array_that_is_cut_off_keeps_its_answers_and_says_so() -> Result<()> {
    let folder = folder()?;
    for end in ["", "{\"text\": \"b"] {
        folder.write("t.json", format!("[{{\"text\": \"a\"}},\n{end}"))?;
        let answered = classify(&folder, "t.json", &[])?;
        assert_eq!(column(&answered.rows()?, "action"), json!(["accept"]));
        answered.fails_saying(&["t.json: line 2", "cut off"]);
    }
    Ok(())
}

fn quotes_that_never_close_cost_linear_time() -> Result<()> {
    // Each line closes a quote and opens another, so a row that starts on any of them runs to the end of the file.
    let read = tickets("t.csv", format!("id,text\n{}", "a\",\"b\n".repeat(5000)))?;
    assert_eq!(read.len(), 2);
    assert!(read[1].text.as_ref().is_err_and(|message| message.contains("runs to line 5001")), "{:?}", read[1]);
    Ok(())
}

fn fit_leaves_them_out_and_names_them() -> Result<()> {
    let folder = folder()?;
    folder.write("t.csv", "text,team\nmy bill,a\n,a\na parcel,b\nlate, again,b\nthat invoice,a\nno packet,b\n")?;
    let fitted = run(&folder, &["fit", "t.csv", "--label-column", "team", "-o", "head", "--json"])?.exits_with(0);
    assert_eq!(fitted.json()?["tickets"], 4);
    assert!(
        ["left out line 3", "left out line 5"].iter().all(|part| fitted.stderr.contains(part)),
        "{}",
        fitted.stderr
    );
    Ok(())
}
