//! `-o FILE.csv`, and what keeps users' text harmless on its way out.

use std::fs;

use anyhow::Result;
use serde_json::json;
use trieage::records::plain;

use super::{SCHEMA, cells, classify, folder, run, sample};

tests![
    a_sheet_has_the_inputs_columns_and_the_answers,
    added_names_never_clash,
    a_formula_stays_text,
    semicolons_come_with_a_decimal_comma,
    nothing_of_a_row_is_lost,
    a_sheet_scores_like_json_lines,
    control_characters_never_come_out_raw,
    the_summary_names_what_needs_a_person,
    a_place_that_cannot_be_written_is_refused_first,
];

fn a_sheet_has_the_inputs_columns_and_the_answers() -> Result<()> {
    let (folder, exact) = (folder()?, ["--decode", "exact"]);
    let rows = classify(&folder, &sample("clean.csv"), &exact)?.rows()?;
    let mut input = cells(sample("clean.csv").as_ref(), b',')?;
    input[6][2].insert(0, '\'');
    for (file, output, delimiter) in
        [("title.csv", "a.csv", b','), ("clean.xlsx", "b.CSV", b','), ("array.json", "c.tsv", b'\t')]
    {
        classify(&folder, &sample(file), &[&exact[..], &["-o", output]].concat())?.exits_with(0);
        assert!(fs::read_to_string(folder.path(output))?.starts_with("\u{feff}\"Ticket ID\""));
        let sheet = cells(&folder.path(output), delimiter)?;
        assert_eq!(sheet.iter().map(|row| &row[..5]).collect::<Vec<_>>(), input, "{file}");
        assert_eq!(sheet[0][5..9], ["predicted_category", "predicted_urgent", "trieage_confidence", "trieage_action"]);
        for (cells, row) in sheet[1..].iter().zip(&rows) {
            let confidence = format!("{:.4}", row["confidence"].as_f64().unwrap());
            assert_eq!(
                cells[5..9],
                [plain(&row["output"]["category"]), plain(&row["output"]["urgent"]), confidence, plain(&row["action"])]
            );
        }
    }
    Ok(())
}

fn added_names_never_clash() -> Result<()> {
    let folder = folder()?;
    folder.write("t.csv", "text,Predicted_Category\nhi,mine\n")?;
    classify(&folder, "t.csv", &["-o", "once.csv"])?.exits_with(0);
    classify(&folder, "once.csv", &["-o", "twice.csv"])?.exits_with(0);
    let sheet = cells(&folder.path("twice.csv"), b',')?;
    assert_eq!([&sheet[1][1], &sheet[0][2], &sheet[0][10]], ["mine", "predicted_category_2", "predicted_category_3"]);
    Ok(())
}

fn a_formula_stays_text() -> Result<()> {
    let folder = folder()?;
    let (formulas, harmless) =
        (["=1+1", "+4930123", "-2+3", "@SUM(A1)", " =1", "\t1", "\n=1", "＝1"], ["-2.5", "a=1", "'b"]);
    let rows: Vec<_> = formulas.iter().chain(&harmless).map(|text| json!({"text": text, "=key": 1})).collect();
    folder.write_rows("t.jsonl", &rows)?;
    classify(&folder, "t.jsonl", &["-o", "out.csv"])?.exits_with(0);
    let sheet = cells(&folder.path("out.csv"), b',')?;
    let want: Vec<_> = formulas.map(|text| format!("'{text}")).into_iter().chain(harmless.map(str::to_owned)).collect();
    assert_eq!(sheet[1..].iter().map(|row| row[0].clone()).collect::<Vec<_>>(), want);
    assert_eq!(sheet[0][1], "'=key");
    Ok(())
}

fn semicolons_come_with_a_decimal_comma() -> Result<()> {
    let folder = folder()?;
    classify(&folder, &sample("semicolons.csv"), &["--decode", "exact", "-o", "out.csv"])?.exits_with(0);
    assert!(cells(&folder.path("out.csv"), b';')?[1][7].starts_with("0,"));
    Ok(())
}

fn nothing_of_a_row_is_lost() -> Result<()> {
    let folder = folder()?;
    folder.write("t.csv", b"id,text\n1,late, again\n2,caf\xe9\n")?;
    classify(&folder, "t.csv", &["-o", "out.csv"])?.exits_with(3);
    let sheet = cells(&folder.path("out.csv"), b',')?;
    assert!(sheet[1][7].starts_with("line 2: ") && sheet[1][7].ends_with("also has \" again\""), "{sheet:?}");
    assert_eq!(sheet[2][..2], ["2", "caf\\xe9"]);

    classify(&folder, &sample("numbers.xlsx"), &["-o", "dates.csv"])?;
    assert_eq!(cells(&folder.path("dates.csv"), b',')?[1][..3], ["007", "a", "2026-03-01 09:30:00"]);

    let mut rows = vec![json!({"text": "a"}); 101];
    rows[100] = json!({"late": [1], "text": "b"});
    folder.write_rows("t.jsonl", &rows)?;
    classify(&folder, "t.jsonl", &["-o", "keys.csv"])?.exits_with(0);
    let last = cells(&folder.path("keys.csv"), b',')?.remove(101);
    assert_eq!([&last[0], &last[6]], ["b", "the row also has late: [1]"]);
    Ok(())
}

fn a_sheet_scores_like_json_lines() -> Result<()> {
    let folder = folder()?;
    let ticket = |(id, text)| json!({"id": id, "text": text, "label": {"category": "billing", "urgent": true}});
    folder.write_rows("t.jsonl", &[(json!(1), "a bill"), (json!("=2"), ""), (json!("03"), "a parcel")].map(ticket))?;
    for options in [&["--decode", "exact", "--review-below", "0.99"][..], &["--max-tokens", "3"]] {
        let scores = |output| {
            classify(&folder, "t.jsonl", &[options, &["-o", output, "--overwrite"]].concat())?.exits_with(3);
            run(&folder, &[&["evaluate", output, "--labels", "t.jsonl", "--json"], &SCHEMA[..]].concat())?
                .exits_with(0)
                .json()
        };
        assert_eq!(scores("out.csv")?, scores("out.jsonl")?);
    }
    run(&folder, &["evaluate", &sample("clean.csv"), "--labels", "t.jsonl"])?.fails_saying(&["no column trieage_raw"]);
    Ok(())
}

fn control_characters_never_come_out_raw() -> Result<()> {
    let (folder, id) = (folder()?, "\u{1b}[2J\u{9b}\u{7f}\u{202e}");
    folder.write("t.csv", format!("id,text\u{7},urgent\n{id},,true\n{id},b,false\n"))?;
    let answered = classify(&folder, "t.csv", &[])?.exits_with(3);
    assert_eq!(answered.rows()?[0]["id"], id);
    for said in [answered.stdout, answered.stderr] {
        assert!(
            said.contains("[2J") && !said.contains(|c: char| (c.is_control() && c != '\n') || c == '\u{202e}'),
            "{said:?}"
        );
    }
    Ok(())
}

fn the_summary_names_what_needs_a_person() -> Result<()> {
    let folder = folder()?;
    folder.write("t.csv", "id,text\nA,a bill\nB,\nC,a parcel\n")?;
    let said = classify(&folder, "t.csv", &["--decode", "exact", "--review-below", "1"])?.exits_with(3).stderr;
    let parts = [
        "text from \"text\"; id from \"id\"",
        "a second: 0 accepted, 2 for review, 1 failed",
        "uncertain: 2 (id A, C)",
        "id B: line 3",
    ];
    assert!(parts.iter().all(|part| said.contains(part)), "{said}");
    Ok(())
}

fn a_place_that_cannot_be_written_is_refused_first() -> Result<()> {
    for (output, cause) in [("out.xlsx", ".csv"), ("no/out.csv", "folder that exists"), (".", "folder that exists")] {
        classify(&folder()?, &sample("clean.csv"), &["-o", output, "--model", "./none"])?.fails_saying(&[cause]);
    }
    Ok(())
}
