//! Marks one task as done in its file, and keeps every other byte: line ends, BOM and encoding.

use std::path::Path;

use loopwarden_core::text;

/// `None` if the file has no such open task. In another version of a list, `id` may be another task's.
pub(crate) fn ticked(path: &Path, bytes: &[u8], id: &str, title: &str) -> Option<Vec<u8>> {
    let items = super::parse(path, &text::decode(bytes).ok()?).ok()?.items;
    let item = items.into_iter().find(|it| it.task.id == id && !it.is_done)?;
    if super::id_for(&item.task.title()) != super::id_for(title) {
        return None;
    }
    let is_big_endian = [(b"\xfe\xff", true), (b"\xff\xfe", false)]
        .iter()
        .find(|it| bytes.starts_with(it.0))
        .map(|it| it.1);
    let in_order =
        |pair: [u8; 2]| if is_big_endian == Some(true) { pair } else { [pair[1], pair[0]] };
    let units = || {
        bytes.as_chunks().0.iter().map(|it| u16::from_be_bytes(in_order(*it))).collect::<Vec<_>>()
    };
    let mut raw = match is_big_endian {
        Some(_) => String::from_utf16(&units()).ok()?,
        None => String::from_utf8(bytes.to_vec()).ok()?,
    };
    for (range, mark) in item.marks.into_iter().rev() {
        let start = raw_offset(&raw, range.start)?;
        raw.replace_range(start..start + range.len(), mark);
    }
    Some(match is_big_endian {
        Some(_) => raw.encode_utf16().flat_map(|it| in_order(it.to_be_bytes())).collect(),
        None => raw.into_bytes(),
    })
}

/// Whether an edit of a Markdown list's file changes more than boxes, and no task but for ticking `id`.
pub(crate) fn spares_tasks(path: &Path, before: &[u8], after: &[u8], id: &str) -> bool {
    let read = |bytes| {
        let text = text::decode(bytes)
            .ok()
            .filter(|_| !super::has_ending(path, "json") && !super::has_ending(path, "toml"))?;
        let items = super::parse(path, &text).ok()?.items.into_iter();
        let tasks: Vec<_> =
            items.map(|it| (it.is_done && it.task.id != id, it.task.id, it.task.verify)).collect();
        Some((
            tasks,
            text.replace("[x]", "[ ]").replace("[X]", "[ ]").split_whitespace().collect::<String>(),
        ))
    };
    read(before)
        .zip(read(after))
        .is_some_and(|(before, after)| before.0 == after.0 && before.1 != after.1)
}

/// Whether an edit of a list's file opens tasks again, and changes no task otherwise.
pub(crate) fn only_reopens(path: &Path, before: &[u8], after: &[u8]) -> bool {
    let read = |bytes| Some(super::parse(path, &text::decode(bytes).ok()?).ok()?.items);
    read(before).zip(read(after)).is_some_and(|(before, after)| {
        let pairs = || before.iter().zip(&after);
        before.len() == after.len()
            && pairs().any(|(old, new)| old.is_done != new.is_done)
            && pairs().all(|(old, new)| {
                (&old.task.id, &old.task.verify) == (&new.task.id, &new.task.verify)
                    && old.is_done >= new.is_done
            })
    })
}

/// The decoded text lacks the BOM, and the CR of each CRLF.
fn raw_offset(raw: &str, decoded: usize) -> Option<usize> {
    let first = raw.len() - raw.strip_prefix('\u{feff}').unwrap_or(raw).len();
    (first..raw.len()).filter(|at| !raw.as_bytes()[*at..].starts_with(b"\r\n")).nth(decoded)
}
