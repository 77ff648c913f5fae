//! The manual as tests: every Rust example in `README.md` and `docs/` is a doctest here, and so is
//! every one that a released manual had.

include!(concat!(env!("OUT_DIR"), "/pages.rs"));

#[cfg(test)]
mod tests {
    use super::PAGES;
    use std::fs::read_to_string;
    use std::path::Path;

    /// The anchors that a Markdown viewer makes of a page's headings.
    fn anchors(page: &Path) -> Vec<String> {
        let anchor = |heading: &str| {
            let kept = heading.trim_start_matches('#').trim().chars();
            kept.filter(|c| c.is_alphanumeric() || " -_".contains(*c)).collect::<String>().to_lowercase()
        };
        let text = read_to_string(page).unwrap();
        text.lines().filter(|line| line.starts_with('#')).map(|line| anchor(line).replace(' ', "-")).collect()
    }

    #[test]
    fn every_link_leads_somewhere_and_the_readme_lists_every_page() {
        let readme = read_to_string(PAGES[0]).unwrap();
        for page in PAGES.iter().map(Path::new) {
            let (text, name) = (read_to_string(page).unwrap(), page.file_name().unwrap().display());
            let prose = text.split("```").step_by(2);
            let links =
                prose.flat_map(|prose| prose.split("](").skip(1)).filter_map(|rest| rest.split(')').next());
            for link in links.filter(|link| !link.contains("://")) {
                let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
                let target = if file.is_empty() { page.into() } else { page.with_file_name(file) };
                let exists =
                    target.exists() && (anchor.is_empty() || anchors(&target).contains(&anchor.into()));
                assert!(exists, "{name} links to {link}");
            }
            assert!(page == Path::new(PAGES[0]) || readme.contains(&format!("](docs/{name})")), "{name}");
        }
    }

    #[test]
    fn no_example_is_left_uncompiled() {
        for page in PAGES {
            let text = read_to_string(page).unwrap();
            // A doctest leaves out what has `#[test]`.
            let skips = |block: &str| {
                block.starts_with("rust") && ["ignore\n", "#[test]"].iter().any(|word| block.contains(word))
            };
            assert!(!text.split("```").skip(1).step_by(2).any(skips), "{page}");
        }
    }
}
