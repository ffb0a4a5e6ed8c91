//! A file of secrets is read by `sh` or by systemd, where a slip would stop the job and its checker alike.

/// Says what is wrong with the first line that is not a plain `NAME=value`. It never quotes a value.
pub fn check_env_file(bytes: &[u8]) -> Result<(), String> {
    let text = str::from_utf8(bytes).ok().filter(|it| !it.contains(['\r', '\0', '\u{feff}']));
    let text = text.ok_or("save it as UTF-8 with Unix line ends and no byte order mark")?;
    let lines = (1..).zip(text.lines().map(str::trim));
    for (number, line) in lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
        let is_name = |name: &str| {
            name.starts_with(|c: char| !c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        let (name, value) = (line.split_once('=').filter(|(name, _)| is_name(name))).ok_or(
            format!("line {number} is not NAME=value; put no space or `export` before the value"),
        )?;
        let within = |mark| value.strip_prefix(mark)?.strip_suffix(mark);
        let is_plain = match (within('\''), within('"')) {
            (Some(inner), _) => !inner.contains('\''),
            (_, Some(inner)) => !inner.contains(['"', '$', '`', '\\']),
            _ => !value.contains(|c: char| c.is_whitespace() || "'\"$`\\&;|<>()".contains(c)),
        };
        if !is_plain {
            return Err(format!(
                "line {number}: a shell would misread the value of {name}; put it in single quotes, or in double quotes if it has an apostrophe"
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_shell_and_systemd_read_alike_is_taken() {
        let good = "# Keys\n\nA=https://x/a?b=1\nB='a&b $c'\nC=\"it's\"\nD=\n";
        assert_eq!(check_env_file(good.as_bytes()), Ok(()));
        for bad in [
            "B=it's",
            "B=https://x/?b=1&c=2",
            "B=two words",
            "B=\"$HOME\"",
            "B = 1",
            "export B=1",
            "=1",
        ] {
            let fault = check_env_file(format!("A=1\n{bad}\n").as_bytes()).unwrap_err();
            assert!(fault.starts_with("line 2"), "{fault}");
        }
        for bad in [&b"A=1\r\n"[..], b"\xef\xbb\xbfA=1", b"\xff\xfeA\0"] {
            assert!(check_env_file(bad).unwrap_err().contains("UTF-8"));
        }
    }
}
