//! The forms of an answer. In each, another host's text stays text.

mod address;
mod ansible;
mod document;
mod form;
mod json;
mod lines;
mod names;
mod prometheus;
mod sink;
mod table;
mod value;

use std::fmt::{self, Write};

use consul_mine_cli::{Failure, json_line, json_pretty};
use document::Document;
pub use form::{Form, Style, fit};
use serde::Serialize;
use serde_json::Value;
use sink::Printer;
pub use sink::{holds, write_file};
pub use table::{cell, table};

use crate::answer::Answer;

/// Prints piece by piece, so that the text is never in memory as a whole.
pub fn print(answer: &Answer, style: Style) -> Result<(), Failure> {
    Printer::run(|out| write(answer, style, out))
}

pub fn render(answer: &Answer, style: Style) -> String {
    let mut text = String::new();
    write(answer, style, &mut text).expect("a string takes any text");
    text
}

/// For the commands whose result is not an [`Answer`].
pub fn render_other(
    form: Form,
    data: &impl Serialize,
    table: impl FnOnce() -> String,
) -> Result<String, Failure> {
    match form {
        Form::Json => Ok(json_pretty(data)),
        Form::Yaml => Ok(yaml(data)),
        Form::Table => Ok(table()),
        _ => Err(Failure::usage("this command prints json, yaml or table")),
    }
}

fn write(answer: &Answer, style: Style, out: &mut impl Write) -> fmt::Result {
    let json_of = |mut data: Value| {
        data.sort_all_objects();
        if style.one_line { json_line(&data) } else { json_pretty(&data) }
    };
    match style.form {
        Form::Json => json::write(&Document::of(answer), style.one_line, out),
        Form::Report => json::write(&Document::report(answer), style.one_line, out),
        Form::Yaml => {
            Document::of(answer).into_parts().iter().try_for_each(|part| out.write_str(&yaml(part)))
        }
        Form::Table => out.write_str(&table::of_answer(answer)),
        Form::Lines => lines::values(answer, out),
        Form::Txt => lines::with_ids(answer, out),
        Form::Ansible => out.write_str(&json_of(ansible::inventory(answer))),
        Form::AnsibleScript => out.write_str(&json_of(ansible::script_output(answer))),
        Form::Prometheus => out.write_str(&json_of(prometheus::targets(answer, style.port).into())),
    }
}

fn yaml(data: &impl Serialize) -> String {
    consul_mine_yaml::to_string(&serde_json::to_value(data).expect("what we print has only text keys"))
}
