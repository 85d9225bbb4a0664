//! How the text, the id and the labels are found.

use anyhow::Result;
use serde_json::json;
use trieage::records::text_hash;

use super::{SCHEMA, classify, column, folder, run, sample, tickets};

tests![
    usual_names_are_found_in_any_spelling,
    a_doubt_is_never_settled_by_a_guess,
    a_ticket_is_not_taken_for_the_header,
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
