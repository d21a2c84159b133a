//! A reply in XML or in JSON as one JSON value, from which serde fills the typed replies. AWS
//! answers in either, depending on the request.

use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::Event;
use serde_json::{Map, Value};

/// The limit on nesting. AWS's replies nest less than half as deep.
const MAX_DEPTH: usize = 24;
/// The limit on elements in one reply. A full page of tags has a tenth as many.
const MAX_ELEMENTS: usize = 50_000;

/// Parses XML or JSON. An XML document becomes an object whose one key is its root element. Returns
/// `None` if the text is malformed or cut short.
pub fn parse(text: &str) -> Option<Value> {
    let text = text.trim_start_matches('\u{feff}').trim();
    if text.starts_with('<') {
        from_xml(text)
    } else {
        serde_json::from_str(text).ok()
    }
}

#[derive(Default)]
struct Element {
    name: String,
    text: String,
    children: Vec<(String, Value)>,
}

impl Element {
    /// Lists are elements whose children are all `member`, or in EC2 `item`. An empty element could
    /// be a text or a list, so it is left out, and its field takes its default.
    fn into_value(self) -> Value {
        let is_list = self
            .children
            .iter()
            .all(|(name, _)| name == "member" || name == "item");
        let is_leaf = self.children.is_empty();
        let children = self
            .children
            .into_iter()
            .filter(|(_, value)| !value.is_null());
        match (is_leaf, is_list) {
            (true, _) if self.text.trim().is_empty() => Value::Null,
            (true, _) => self.text.into(),
            (false, true) => children.map(|(_, value)| value).collect(),
            // Of two children of one name, the first counts.
            (false, false) => children.rev().collect::<Map<_, _>>().into(),
        }
    }
}

fn from_xml(text: &str) -> Option<Value> {
    let mut reader = quick_xml::Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    let (mut open, mut elements) = (vec![Element::default()], 0);
    loop {
        match reader.read_event().ok()? {
            Event::Start(_) if open.len() > MAX_DEPTH || elements > MAX_ELEMENTS => return None,
            Event::Start(start) => {
                elements += 1;
                let name = String::from_utf8_lossy(start.local_name().as_ref()).into_owned();
                open.push(Element {
                    name,
                    ..Element::default()
                });
            }
            Event::End(_) => {
                let closed = open.pop()?;
                open.last_mut()?
                    .children
                    .push((closed.name.clone(), closed.into_value()));
            }
            Event::Text(text) => open.last_mut()?.text.push_str(&text.decode().ok()?),
            Event::CData(text) => open.last_mut()?.text.push_str(&text.decode().ok()?),
            Event::GeneralRef(reference) => {
                let (name, text) = (reference.decode().ok()?, &mut open.last_mut()?.text);
                match (
                    reference.resolve_char_ref(),
                    resolve_predefined_entity(&name),
                ) {
                    (Ok(Some(character)), _) => text.push(character),
                    (_, Some(character)) => text.push_str(character),
                    // A DTD's own entities are never expanded.
                    _ => text.push_str(&format!("&{name};")),
                }
            }
            Event::Eof => break,
            _ => {}
        }
    }
    let top = open.pop()?;
    let has_unclosed_element = !open.is_empty();
    if has_unclosed_element || top.children.is_empty() {
        return None;
    }
    Some(top.children.into_iter().collect::<Map<_, _>>().into())
}
