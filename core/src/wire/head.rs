//! Writing the part of a frame that precedes its payload.

use crate::wire::argument_type::TypeCode;
use crate::wire::frame::{HEADER_BYTES, Header, Type};
use crate::{Span, Tag};
use zerocopy::IntoBytes;

/// What goes before a frame's payload.
#[derive(Clone, Copy)]
pub(crate) struct Head<'a> {
    pub frame_type: Type,
    pub handler: u8,
    pub argument_type: TypeCode,
    /// The type's own fields, in whole words.
    pub fields: &'a [u8],
    pub tag: Tag,
    pub arguments: &'a [u8],
}

impl<'a> Head<'a> {
    /// The head of one of the library's own frames.
    #[inline]
    pub fn library(frame_type: Type, fields: &'a [u8]) -> Self {
        Self {
            frame_type,
            handler: 0,
            argument_type: TypeCode::UNCHECKED,
            fields,
            tag: Tag::ALL,
            arguments: &[],
        }
    }

    #[inline]
    pub fn words(&self) -> usize {
        (self.fields.len() + self.tag_bytes().len() + self.arguments.len()).div_ceil(4)
    }

    #[inline(always)]
    fn tag_bytes(&self) -> &[u8] {
        if self.tag == Tag::ALL { &[] } else { self.tag.as_bytes() }
    }

    #[inline(always)]
    pub fn write(&self, frame: Span, head_bytes: usize, payload_bytes: usize) -> Header {
        frame.skip(HEADER_BYTES).write(self.fields);
        frame.skip(HEADER_BYTES + self.fields.len()).write(self.tag_bytes());
        let arguments = frame.skip(HEADER_BYTES + self.fields.len() + self.tag_bytes().len());
        match self.arguments.as_chunks::<4>() {
            // The caller has just stored these, perhaps one by one, and a wider load would wait for that.
            (words, []) if words.len() <= 4 && cfg!(not(target_os = "none")) => {
                words.iter().enumerate().for_each(|(index, word)| arguments.skip(4 * index).write(word));
            }
            _ => arguments.write(self.arguments),
        }
        Header::new(self.frame_type, self.handler, self.words(), head_bytes, payload_bytes)
            .typed(self.argument_type)
            .tagged(self.tag != Tag::ALL)
    }
}
