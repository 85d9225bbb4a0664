//! How the text, the id and the labels are found.

use anyhow::Result;
use serde_json::json;
use trieage::records::text_hash;

use super::{SCHEMA, classify, column, folder, run, sample, tickets};

tests![
    usual_names_are_found_in_any_spelling,
    a_doubt_is_never_settled_by_a_guess,
    a_ticket_is_not_taken_for_the_header,
    a_subject_is_never_taken_for_the_whole_ticket_in_silence,
    a_label_that_a_head_never_saw_counts_as_wrong,
    every_property_of_an_answer_gets_a_column,
    a_prompts_line_ends_change_no_answer,
    fit_never_guesses_its_fields,
    a_label_column_can_have_another_name_than_its_field,
    repeated_ids_get_a_message,
    a_workbooks_rounded_id_is_refused,
];

fn usual_names_are_found_in_any_spelling() -> Result<()> {
    let headers = [
        "Summary,Issue key,Description,Issue id",
        "Short description,Number,Description,Comments",
        "SUBJECT,ticket_id,body,Requester id",
        "Title,#,Details,Status",
    ];
    for header in headers {
        let ticket = tickets("t.csv", format!("{header}\nLate,A-1,It is late.,other\n"))?.remove(0);
        assert_eq!((ticket.id, ticket.text.as_deref()), (json!("A-1"), Ok("Late\n\nIt is late.")), "{header}");
    }
    assert_eq!(tickets("t.jsonl", r#"{"body":"no","text":" yes "}"#)?[0].text.as_deref(), Ok(" yes "));
    Ok(())
}

fn a_doubt_is_never_settled_by_a_guess() -> Result<()> {
    let folder = folder()?;
    folder.write("t.csv", "Case ID,Case Number,Body,Message,Note,Note\n1,2,b,m,x,y\n")?;
    folder.write("t.jsonl", r#"{"Case ID":"1","Case Number":"2","Body":"b","Message":"m","Note":"x\n\ny"}"#)?;
    for file in ["t.csv", "t.jsonl"] {
        let with = |options: &[&str]| classify(&folder, file, options);
        with(&[])?.fails_saying(&["any of \"Body\", \"Message\"", "--text-column", "\"Note\""]);
        with(&["--text-column", "body"])?.fails_saying(&["any of \"Case ID\", \"Case Number\"", "--id-column"]);
        with(&["--text-column", "Bdoy"])?.fails_saying(&["\"Bdoy\" is none of", "\"Body\""]);
        let row = with(&["--text-column", "message", "--text-column", "Note", "--id-column", "case_number"])?.json()?;
        assert_eq!((&row["id"], &row["text_hash"]), (&json!("2"), &json!(text_hash("m\n\nx\n\ny"))));
    }
    folder.write("wrapped.json", "{\n  \"tickets\": [{\"text\": \"a\"}]\n}")?;
    classify(&folder, "wrapped.json", &[])?.fails_saying(&["\"tickets\""]);
    Ok(())
}

fn a_ticket_is_not_taken_for_the_header() -> Result<()> {
    let folder = folder()?;
    folder.write("t.csv", "Wochenbericht\n\nNr,Art,Anliegen\n1,Question,Wo ist es?\n2,Problem,Kaputt\n")?;
    classify(&folder, "t.csv", &[])?.fails_saying(&["\"Nr\", \"Art\", \"Anliegen\"", "--text-column"]);
    let rows = classify(&folder, "t.csv", &["--text-column", "Anliegen", "--id-column", "Nr"])?.rows()?;
    assert_eq!(column(&rows, "id"), json!(["1", "2"]));
    for header in ["Date,Channel,Type,Message", "Channel,Message"] {
        let cells =
            |row: [&str; 4]| if header.starts_with("Date") { row.join(",") } else { [row[1], row[2]].join(",") };
        let rows = [["3 May", "Email", "Problem", "Late"], ["4 May", "Text", "Question", "By card?"]].map(cells);
        assert_eq!(tickets("t.csv", format!("{header}\n{}\n", rows.join("\n")))?.len(), 2, "{header}");
    }
    Ok(())
}

fn a_subject_is_never_taken_for_the_whole_ticket_in_silence() -> Result<()> {
    let both = r#"{"subject": "Late", "description": "<p>It is.</p>", "description_text": "It is."}"#;
    assert_eq!(tickets("t.jsonl", both)?[0].text.as_deref(), Ok("Late\n\nIt is."));
    let folder = folder()?;
    folder.write("t.csv", "subject,Anliegen\nLate,Wo ist es?\n")?;
    assert!(classify(&folder, "t.csv", &[])?.stderr.contains("only the subject"));
    Ok(())
}

fn a_label_that_a_head_never_saw_counts_as_wrong() -> Result<()> {
    let folder = folder()?;
    folder.write("t.csv", "text,team\nmy bill,a\na parcel,b\nthat invoice,a\nno packet,b\n")?;
    folder.write("new.csv", "text,team\nit crashes,c\n")?;
    run(&folder, &["fit", "t.csv", "--label-column", "team", "-o", "head"])?.exits_with(0);
    run(&folder, &["classify", "new.csv", "--head", "head", "-o", "out.csv"])?.exits_with(0);
    let scored =
        run(&folder, &["evaluate", "out.csv", "--labels", "new.csv", "--head", "head", "--json"])?.exits_with(0);
    let scores = scored.json()?;
    assert!(scores["labelled"] == 1 && scores["exact"] == 0.0 && scored.stderr.contains("[\"c\"]"), "{scored:?}");
    Ok(())
}

fn every_property_of_an_answer_gets_a_column() -> Result<()> {
    let (folder, fields) =
        (folder()?, json!({"amount": {"type": "integer", "minimum": 7, "maximum": 8}, "team": {"enum": ["a", "b"]}}));
    folder.write("schema.json", json!({"properties": fields, "required": ["amount", "team"]}).to_string())?;
    folder.write("t.csv", "text\nmy bill\n")?;
    classify(&folder, "t.csv", &["-o", "out.csv"])?.exits_with(0);
    let sheet = super::cells(&folder.path("out.csv"), b',')?;
    assert!(
        sheet[0][1..3] == ["predicted_amount", "predicted_team"] && ["7", "8"].contains(&&*sheet[1][1]),
        "{sheet:?}"
    );
    classify(&folder, "t.csv", &["-o", "schema.json", "--overwrite"])?.fails_saying(&["schema.json is the input"]);
    Ok(())
}

fn a_prompts_line_ends_change_no_answer() -> Result<()> {
    let folder = folder()?;
    folder.write("t.csv", "text\nmy bill\n")?;
    let answer = |end: &str| {
        folder.write("prompt.txt", ["Classify.", "Reply in JSON."].join(end))?;
        classify(&folder, "t.csv", &["--prompt", "prompt.txt", "--decode", "exact"])?.exits_with(0).rows()
    };
    assert_eq!([answer("\r\n")?, answer("\r")?], [answer("\n")?, answer("\n")?]);
    Ok(())
}

fn fit_never_guesses_its_fields() -> Result<()> {
    let (folder, file) = (folder()?, sample("clean.csv"));
    let fit = |more: &[&str]| run(&folder, &[&["fit", &file, "-o", "head", "--json"], more].concat());
    fit(&[])?.fails_saying(&["--label-column", "\"Category\", \"Urgent\""]);
    fit(&["--label-column", "Queue"])?.fails_saying(&["\"Queue\" is none of", "\"Category\""]);
    let report = fit(&["--label-column", "Category"])?.exits_with(0).json()?;
    assert_eq!(report["fields"].as_object().unwrap().keys().collect::<Vec<_>>(), ["Category"]);
    fit(&["--label-column", "Category"])?.fails_saying(&["head exists", "--overwrite"]);
    Ok(())
}

fn a_label_column_can_have_another_name_than_its_field() -> Result<()> {
    let folder = folder()?;
    folder.write("t.csv", "text,Category,Group,Urgent\na,old,billing,true\nb,old,delivery,false\n")?;
    folder.write("results.jsonl", classify(&folder, "t.csv", &[])?.stdout)?;
    let evaluate = |more: &[&str]| {
        run(&folder, &[&["evaluate", "results.jsonl", "--labels", "t.csv", "--json"], &SCHEMA[..], more].concat())
    };
    evaluate(&[])?.fails_saying(&["line 2", "\"old\"", "allows"]);
    evaluate(&["--label-column", "Group"])?.fails_saying(&["FIELD=COLUMN", "\"category\", \"urgent\""]);
    let scores = evaluate(&["--label-column", "category=Group"])?.exits_with(0).json()?;
    assert_eq!(json!([scores["labelled"], scores["blank_labels"]]), json!([2, 0]));
    Ok(())
}

fn repeated_ids_get_a_message() -> Result<()> {
    let folder = folder()?;
    folder.write("t.csv", "id,text,team\n7,my bill,a\n07,a parcel,b\n7,that invoice,a\n8,no packet,b\n")?;
    let answered = classify(&folder, "t.csv", &[])?.exits_with(0);
    assert_eq!(column(&answered.rows()?, "id"), json!(["7", "07", "7", "8"]));
    for said in [answered.stderr, run(&folder, &["fit", "t.csv", "--label-column", "team", "-o", "head"])?.stderr] {
        assert!(said.contains("repeated ids: 1, the first being \"7\" on line 4"), "{said}");
    }
    Ok(())
}

fn a_workbooks_rounded_id_is_refused() -> Result<()> {
    let rows = classify(&folder()?, &sample("numbers.xlsx"), &[])?.exits_with(3).rows()?;
    assert_eq!(rows[0]["id"], "007");
    assert!(rows[1]["message"].to_string().contains("line 3: the id is a number"), "{}", rows[1]);
    Ok(())
}
