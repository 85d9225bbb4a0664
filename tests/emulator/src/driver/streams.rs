//! Streams, events and graphs.

use cudarc::driver::sys::CUresult::{self, *};

use super::context::{Capture, Context, Position, Stream, find};
use super::work::Work;
use super::{Handle, Out, Outcome, in_context, report};
use crate::log::Event;

/// Where an event was last recorded.
#[derive(Clone, Copy)]
pub enum Marker {
    Nowhere,
    Queue(Position),
    Capture(Handle),
}

impl Context {
    /// What the host would have to wait for.
    fn pending(&mut self, event: Handle) -> Outcome<Option<Position>> {
        match *find(&mut self.events, event)? {
            Marker::Nowhere => Ok(None),
            Marker::Queue(position) => Ok((!self.has_reached(position)).then_some(position)),
            Marker::Capture(_) => {
                Err(report(CUDA_ERROR_CAPTURED_EVENT, "the host asks about an event recorded in a capture"))
            }
        }
    }

    fn add_graph(&mut self, work: Vec<Work>) -> Handle {
        let graph = self.new_handle();
        self.graphs.insert(graph, work);
        graph
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(stream: Out<Handle>, _flags: u32) -> CUresult {
    stream.put_from(0, |context| {
        let stream = context.new_handle();
        context.streams.insert(stream, Stream::default());
        Ok(stream)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(stream: Handle) -> CUresult {
    in_context(stream, |context| {
        let end = context.end_of(stream)?;
        context.run_to(end)?;
        context.streams.remove(&stream);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: Handle) -> CUresult {
    in_context(stream, |context| context.synchronize_stream(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitEvent(stream: Handle, event: Handle, _flags: u32) -> CUresult {
    in_context(event, |context| match *find(&mut context.events, event)? {
        Marker::Nowhere => Ok(()),
        Marker::Capture(captured) if captured == stream => Ok(()),
        Marker::Capture(_) => Err(report(CUDA_ERROR_NOT_SUPPORTED, "unknown call: a capture that spans streams")),
        Marker::Queue(position) => {
            context.forbid_during_capture("waiting for an event recorded outside it")?;
            context.enqueue(stream, Work::Wait(position))
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(event: Out<Handle>, _flags: u32) -> CUresult {
    event.put_from(0, |context| {
        let event = context.new_handle();
        context.events.insert(event, Marker::Nowhere);
        Ok(event)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(event: Handle) -> CUresult {
    in_context(event, |context| context.events.remove(&event).map(drop).ok_or(CUDA_ERROR_INVALID_HANDLE))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: Handle, stream: Handle) -> CUresult {
    in_context(event, |context| {
        let is_capturing = find(&mut context.streams, stream)?.capture.is_some();
        let marker = if is_capturing { Marker::Capture(stream) } else { Marker::Queue(context.end_of(stream)?) };
        *find(&mut context.events, event)? = marker;
        Ok(())
    })
}

/// An external event is one that a graph records each time that it runs, for the host to read. A graph's pieces
/// run together here and take no time, so such an event has nothing to wait for.
#[unsafe(no_mangle)]
extern "C" fn cuEventRecordWithFlags(event: Handle, stream: Handle, is_external: u32) -> CUresult {
    if is_external == 0 {
        return cuEventRecord(event, stream);
    }
    in_context(event, |context| {
        find(&mut context.streams, stream)?.capture.as_ref().ok_or(CUDA_ERROR_ILLEGAL_STATE)?;
        *find(&mut context.events, event)? = Marker::Nowhere;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventSynchronize(event: Handle) -> CUresult {
    in_context(event, |context| context.pending(event)?.map_or(Ok(()), |position| context.synchronize(&[position])))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime(milliseconds: Out<f32>, start: Handle, end: Handle) -> CUresult {
    milliseconds.put_from(end, |context| match context.pending(start)?.or(context.pending(end)?) {
        Some(_) => Err(CUDA_ERROR_NOT_READY),
        None => Ok(0.0),
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamBeginCapture_v2(stream: Handle, _mode: u32) -> CUresult {
    in_context(stream, |context| {
        context.forbid_during_capture("another capture")?;
        if stream == 0 {
            return Err(report(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the default stream cannot be captured"));
        }
        find(&mut context.streams, stream)?.capture = Some(Capture::default());
        Ok(())
    })
}

/// Gives 0 for no capture, 1 for one that is going well and 2 for a spoilt one.
#[unsafe(no_mangle)]
extern "C" fn cuStreamIsCapturing(stream: Handle, status: Out<u32>) -> CUresult {
    status.put_from(stream, |context| {
        Ok(find(&mut context.streams, stream)?.capture.as_ref().map_or(0, |capture| 1 + u32::from(capture.spoilt)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamEndCapture(stream: Handle, graph: Out<Handle>) -> CUresult {
    graph.put_from(stream, |context| match find(&mut context.streams, stream)?.capture.take() {
        None => Err(CUDA_ERROR_ILLEGAL_STATE),
        Some(Capture { spoilt: true, .. }) => Err(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED),
        Some(Capture { work, .. }) => Ok(context.add_graph(work)),
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphInstantiateWithFlags(executable: Out<Handle>, graph: Handle, _flags: u64) -> CUresult {
    executable.put_from(graph, |context| {
        let work = find(&mut context.graphs, graph)?.clone();
        Ok(context.add_graph(work))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphUpload(graph: Handle, _stream: Handle) -> CUresult {
    in_context(graph, |context| find(&mut context.graphs, graph).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphLaunch(graph: Handle, stream: Handle) -> CUresult {
    in_context(graph, |context| {
        context.forbid_during_capture("launching a graph")?;
        Event::GraphLaunch.record();
        find(&mut context.graphs, graph)?.clone().into_iter().try_for_each(|work| context.enqueue(stream, work))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphDestroy(graph: Handle) -> CUresult {
    in_context(graph, |context| context.graphs.remove(&graph).map(drop).ok_or(CUDA_ERROR_INVALID_HANDLE))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphExecDestroy(graph: Handle) -> CUresult {
    cuGraphDestroy(graph)
}
