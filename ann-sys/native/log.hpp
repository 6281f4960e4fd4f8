// Queues Arm NN's log, which otherwise goes to standard output. With no callback, the program's
// logger never runs inside Arm NN or in a forked process.

#pragma once

#include <armnn/Logging.hpp>
#include <deque>
#include <string>

#include "ann.h"

struct LogLine {
    ann_level level;
    std::string text;
};

// Never destroyed, since another thread may still be in Arm NN when the program exits.
static std::deque<LogLine> & log_lines = *new std::deque<LogLine>;

template <armnn::LogSeverity severity, ann_level level> struct QueueSink : armnn::LogSink {
    static void install() {
        auto & logger = armnn::SimpleLogger<severity>::Get();
        logger.RemoveAllSinks();
        logger.AddSink(std::make_shared<QueueSink>());
        logger.Enable();
    }

    // Called from a destructor, so it must not throw.
    void Consume(const std::string & text) override try {
        log_lines.push_back({level, text.substr(armnn::LevelToString(severity).size() + 2)});
    } catch (...) {
    }
};

static void capture_log() {
    using armnn::LogSeverity;
    QueueSink<LogSeverity::Trace, ANN_LEVEL_TRACE>::install();
    QueueSink<LogSeverity::Debug, ANN_LEVEL_DEBUG>::install();
    QueueSink<LogSeverity::Info, ANN_LEVEL_INFO>::install();
    QueueSink<LogSeverity::Warning, ANN_LEVEL_WARN>::install();
    QueueSink<LogSeverity::Error, ANN_LEVEL_ERROR>::install();
    QueueSink<LogSeverity::Fatal, ANN_LEVEL_ERROR>::install();
}

// For a call that gives its reason only in the log.
static std::string logged_error() {
    for (const LogLine & line : log_lines) {
        if (line.level >= ANN_LEVEL_WARN) {
            return line.text;
        }
    }
    return "it gave no reason";
}
