// Parses a file, and lists its inputs and outputs.

#pragma once

#include <armnn/Descriptors.hpp>
#include <armnn/INetwork.hpp>
#include <armnn/Version.hpp>
#include <fstream>

#if ARMNN_MAJOR_VERSION >= 25
#include <armnn/IStrategy.hpp>
#else
#include <armnn/LayerVisitorBase.hpp>
#endif
#ifdef ANN_ARMNN
#include <armnnDeserializer/IDeserializer.hpp>
#endif
#ifdef ANN_TFLITE
#include <armnnTfLiteParser/ITfLiteParser.hpp>
#endif
#ifdef ANN_ONNX
#include <armnnOnnxParser/IOnnxParser.hpp>
#endif

#include "ann.h"

struct Graph {
    // Later versions' layers point into their parser.
    std::shared_ptr<void> parser;
    armnn::INetworkPtr network{nullptr, nullptr};
};

template <typename Parser> static Graph parse_with(const char * path) {
    std::shared_ptr<Parser> parser = Parser::Create();
    return {parser, parser->CreateNetworkFromBinaryFile(path)};
}

static Graph parse(ann_feature format, const char * path) {
    switch (format) {
#ifdef ANN_ARMNN
    case ANN_FEATURE_ARMNN: {
        std::shared_ptr<armnnDeserializer::IDeserializer> parser = armnnDeserializer::IDeserializer::Create();
        std::ifstream file(path, std::ios::binary);
        return {parser, parser->CreateNetworkFromBinary(file)};
    }
#endif
#ifdef ANN_TFLITE
    case ANN_FEATURE_TFLITE:
        return parse_with<armnnTfLiteParser::ITfLiteParser>(path);
#endif
#ifdef ANN_ONNX
    case ANN_FEATURE_ONNX:
        return parse_with<armnnOnnxParser::IOnnxParser>(path);
#endif
    default:
        throw std::invalid_argument("this Arm NN has no parser for the format");
    }
}

using Layer = const armnn::IConnectableLayer *;

static armnn::TensorShape input_shape(Layer layer, unsigned slot) {
    const armnn::IOutputSlot * source = layer->GetInputSlot(slot).GetConnection();
    if (!source) {
        throw std::runtime_error("a layer's input is not connected");
    }
    return source->GetTensorInfo().GetShape();
}

// Arm NN does not compare these, and CpuRef would read outside a tensor.
static void check_channels(Layer layer, const armnn::Convolution2dDescriptor & settings,
                           const armnn::TensorShape & weights) {
    unsigned axis = settings.m_DataLayout == armnn::DataLayout::NHWC ? 3 : 1;
    unsigned given = input_shape(layer, 0)[axis];
    if (given != weights[axis]) {
        throw std::runtime_error("a convolution over " + std::to_string(weights[axis]) + " channels is given " +
                                 std::to_string(given));
    }
}

// Checks the layers, and calls `found(side, id, name)` for each input and output: only one of the
// parsers can list them itself.
template <typename Found> static void inspect(const armnn::INetwork & network, Found found) {
    using Id = armnn::LayerBindingId;
#if ARMNN_MAJOR_VERSION >= 25
    struct Finder : armnn::IStrategy {
        Found & found;
        Finder(Found & found) : found(found) {}
        void ExecuteStrategy(Layer layer, const armnn::BaseDescriptor & settings,
                             const std::vector<armnn::ConstTensor> & constants, const char * name, Id id) override {
            if (layer->GetType() == armnn::LayerType::Input) {
                found(ANN_SIDE_INPUT, id, name);
            } else if (layer->GetType() == armnn::LayerType::Output) {
                found(ANN_SIDE_OUTPUT, id, name);
            } else if (layer->GetType() == armnn::LayerType::Convolution2d) {
                check_channels(layer, static_cast<const armnn::Convolution2dDescriptor &>(settings),
                               constants.empty() ? input_shape(layer, 1) : constants[0].GetShape());
            }
        }
    } finder(found);
    network.ExecuteStrategy(finder);
#else
    struct Finder : armnn::LayerVisitorBase<armnn::VisitorNoThrowPolicy> {
        Found & found;
        Finder(Found & found) : found(found) {}
        void VisitInputLayer(Layer, Id id, const char * name) override { found(ANN_SIDE_INPUT, id, name); }
        void VisitOutputLayer(Layer, Id id, const char * name) override { found(ANN_SIDE_OUTPUT, id, name); }
        void VisitConvolution2dLayer(Layer layer, const armnn::Convolution2dDescriptor & settings,
                                     const armnn::ConstTensor & weights, const armnn::Optional<armnn::ConstTensor> &,
                                     const char *) override {
            check_channels(layer, settings, weights.GetShape());
        }
    } finder(found);
    network.Accept(finder);
#endif
}
