//! The strict JSON grammar.

use super::Text;

/// A document as written: numbers keep their text, and members their order and repeats.
#[derive(Clone, Debug)]
pub(crate) enum Syntax {
    Null,
    Bool(bool),
    Number(String),
    String(Text),
    Array(Vec<Syntax>),
    Object(Vec<(Text, Syntax)>),
}

impl Syntax {
    /// `None` unless `text` is one JSON value within `depth_max` levels of arrays and objects.
    pub fn parse(text: &str, depth_max: usize) -> Option<Self> {
        let mut parser = Parser { rest: text };
        let value = parser.value(depth_max)?;
        parser.rest.is_empty().then_some(value)
    }
}

struct Parser<'a> {
    rest: &'a str,
}

impl Parser<'_> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest
            .strip_prefix(token)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    fn expect(&mut self, token: &str) -> Option<()> {
        self.eat(token).then_some(())
    }

    fn next(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let next = chars.next();
        self.rest = chars.as_str();
        next
    }

    fn skip_space(&mut self) {
        self.rest = self.rest.trim_start_matches([' ', '\t', '\n', '\r']);
    }

    /// A value and the whitespace on both sides of it.
    fn value(&mut self, levels_left: usize) -> Option<Syntax> {
        self.skip_space();
        let value = if self.eat("{") {
            let levels_left = levels_left.checked_sub(1)?;
            Syntax::Object(self.list("}", |parser| parser.member(levels_left))?)
        } else if self.eat("[") {
            let levels_left = levels_left.checked_sub(1)?;
            Syntax::Array(self.list("]", |parser| parser.value(levels_left))?)
        } else if self.rest.starts_with('"') {
            Syntax::String(self.string()?)
        } else if self.eat("null") {
            Syntax::Null
        } else if self.eat("true") {
            Syntax::Bool(true)
        } else if self.eat("false") {
            Syntax::Bool(false)
        } else {
            Syntax::Number(self.number()?)
        };
        self.skip_space();
        Some(value)
    }

    fn list<T>(&mut self, close: &str, element: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut elements = Vec::new();
        self.skip_space();
        while !self.eat(close) {
            if !elements.is_empty() {
                self.expect(",")?;
            }
            elements.push(element(self)?);
        }
        Some(elements)
    }

    fn member(&mut self, levels_left: usize) -> Option<(Text, Syntax)> {
        self.skip_space();
        let name = self.string()?;
        self.skip_space();
        self.expect(":")?;
        Some((name, self.value(levels_left)?))
    }

    fn string(&mut self) -> Option<Text> {
        self.expect("\"")?;
        let mut units = Vec::new();
        loop {
            match self.next()? {
                '"' => return Some(Text(units)),
                '\\' => units.push(self.escape()?),
                control if control < ' ' => return None,
                plain => units.extend_from_slice(plain.encode_utf16(&mut [0; 2])),
            }
        }
    }

    fn escape(&mut self) -> Option<u16> {
        let unit = match self.next()? {
            same @ ('"' | '\\' | '/') => u32::from(same),
            'b' => 0x8,
            't' => 0x9,
            'n' => 0xa,
            'f' => 0xc,
            'r' => 0xd,
            'u' => (0..4).try_fold(0, |unit, _| Some(unit * 16 + self.next()?.to_digit(16)?))?,
            _ => return None,
        };
        u16::try_from(unit).ok()
    }

    fn number(&mut self) -> Option<String> {
        let start = self.rest;
        self.eat("-");
        if !self.eat("0") {
            self.digits()?;
        }
        if self.eat(".") {
            self.digits()?;
        }
        if self.eat("e") || self.eat("E") {
            if !self.eat("+") {
                self.eat("-");
            }
            self.digits()?;
        }
        Some(start[..start.len() - self.rest.len()].to_owned())
    }

    fn digits(&mut self) -> Option<()> {
        let before = self.rest.len();
        self.rest = self
            .rest
            .trim_start_matches(|next: char| next.is_ascii_digit());
        (self.rest.len() < before).then_some(())
    }
}
